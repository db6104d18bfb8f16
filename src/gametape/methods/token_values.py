"""The token-value objectives: ILQL and Monte-Carlo regression."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gametape.arrays import Ints
from gametape.losses.policy import compute_advantage_weights
from gametape.losses.values import (
    compute_conservative_loss,
    compute_expectile_loss,
    compute_lambda_return,
    compute_td_loss,
)
from gametape.methods.decision_tokens import DecisionTokens
from gametape.methods.settings import BootstrapSettings, IlqlSettings, TokenValueSettings
from gametape.methods.transitions import Transitions
from gametape.methods.values import ValueObjective
from gametape.models.adapters.handle import CRITIC, REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.values.features import Features, LiveFeatures
from gametape.models.values.heads import TokenHeads


class TokenValues(ValueObjective[TokenHeads]):
    """Q and V at each decision token. A turn's reward and discount apply at its last decision.

    With `IlqlSettings`, the target of each Q is the next V. Otherwise it is the row's full return.
    """

    def __init__(
        self,
        heads: TokenHeads,
        transitions: Transitions,
        features: Features,
        settings: TokenValueSettings,
        embeddings: Tensor,
        adapter: nn.Module | None = None,
    ) -> None:
        self.ilql_settings = settings if isinstance(settings, IlqlSettings) else None
        bootstrap = self.ilql_settings or BootstrapSettings(expectile=0.5)
        super().__init__(heads, transitions, features, bootstrap, adapter)
        self.settings, self.embeddings = settings, embeddings
        self.weights = {"q": 1.0, "v": 1.0, "cql": settings.cql_weight}

    @abstractmethod
    def count_decisions(self, rows: Ints) -> int: ...

    def get_denominators(self, rows: Ints) -> dict[str, float]:
        per_decision = dict.fromkeys(("q", "v", "cql"), float(self.count_decisions(rows)))
        return per_decision | {"final_q": self.count_final_turns(rows).sum()}

    def compute_value_terms(
        self, rows: Ints, decisions: DecisionTokens, features: Features
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the loss terms, and the advantage of each of `decisions`."""
        transitions, decision_rows = self.transitions, rows[decisions.turn]
        hidden_states = features(np.concatenate([decisions.state, transitions.next_state[rows]]))
        state, next_turn_state = hidden_states.split([len(decision_rows), len(rows)])
        is_last = self.to_tensor(decisions.is_last).bool()

        logged_tokens = torch.from_numpy(decisions.token)[:, None]
        tokens = torch.cat([logged_tokens, decisions.candidates], 1).to(is_last.device)
        q_all = self.heads.compute_q(state, tokens, self.embeddings)
        q_t, v_t = q_all[..., 0], self.heads.compute_v(state)
        with torch.no_grad():
            target_q = self.target.compute_q(state, logged_tokens, self.embeddings)[..., 0].amin(0)
            advantage, target_q = target_q - v_t[0], target_q.clamp(*transitions.bounds)
            v_next = self.heads.compute_v(next_turn_state)[:, decisions.turn]
            is_duplicate = tokens == tokens[:, :1]
            is_duplicate[:, 0] = False

        reward = self.to_tensor(transitions.reward[decision_rows])
        discount = self.to_tensor(transitions.discount[decision_rows])
        v_target = target_q
        if self.ilql_settings:
            token_steps = decisions.span - decisions.is_last
            span_discount = self.to_tensor(transitions.token_gamma**token_steps)
            reward = span_discount * reward * is_last
            discount = span_discount * discount.where(is_last, 1.0)
            v_next = v_next.where(is_last, v_t.roll(-1))
            reply_lambda = self.ilql_settings.reply_lambda
            v_target = compute_lambda_return(target_q, is_last, discount, reply_lambda)
        weight = self.to_tensor(transitions.weight[decision_rows])
        q_loss = compute_td_loss(q_t, reward, discount, v_next.clamp(*transitions.bounds)) @ weight
        v_loss = compute_expectile_loss(v_t, v_target, self.bootstrap.expectile) @ weight
        q_distinct = q_all.masked_fill(is_duplicate, -torch.inf)
        cql_loss = compute_conservative_loss(q_distinct, q_t) @ weight
        final_error = self.compute_final_error(rows, target_q[is_last], reward[is_last])
        return {"q": q_loss, "v": v_loss, "cql": cql_loss, "final_q": final_error}, advantage


class FrozenTokenValues(TokenValues):
    """Trains only the heads. `decisions` must cover every turn in `transitions.turns`."""

    def __init__(
        self,
        heads: TokenHeads,
        transitions: Transitions,
        features: Features,
        settings: TokenValueSettings,
        embeddings: Tensor,
        decisions: DecisionTokens,
    ) -> None:
        super().__init__(heads, transitions, features, settings, embeddings)
        self.decisions, self._decision_counts = decisions, np.bincount(decisions.turn)

    def count_decisions(self, rows: Ints) -> int:
        return int(self._decision_counts[self.transitions.turn[rows]].sum())

    def forward(self, rows: Ints) -> Mapping[str, Tensor]:
        decisions = self.decisions.select_turns(self.transitions.turn[rows])
        return self.compute_value_terms(rows, decisions, self.features)[0]


class JointTokenValues(TokenValues):
    """Trains the heads and the critic adapter. A shared trunk is also the policy, under AWAC."""

    def __init__(
        self,
        heads: TokenHeads,
        transitions: Transitions,
        backbone: Backbone,
        settings: TokenValueSettings,
    ) -> None:
        adapters, tree = backbone.adapters, transitions.turns.tree
        critic_handle = adapters.start_training(CRITIC)
        self.critic = LiveFeatures(backbone, critic_handle, tree)
        embeddings = self.critic.vocabulary.embeddings
        adapter = adapters.unfreeze_adapter(critic_handle)
        super().__init__(heads, transitions, self.critic, settings, embeddings, adapter)
        self.shared_trunk = settings.trunk == "shared"
        if self.shared_trunk:
            self.weights = {**self.weights, "awac": settings.awac.weight}
        else:
            self.clone = LiveFeatures(backbone, adapters.get_handle(REFERENCE), tree)

    def count_decisions(self, rows: Ints) -> int:
        """Count all reply tokens, since the forced ones are known only after the forward pass."""
        return int(self._get_reply_lengths(rows).sum())

    def get_denominators(self, rows: Ints) -> dict[str, float]:
        token_count = self._get_reply_lengths(rows) @ self.transitions.count[rows]
        return super().get_denominators(rows) | {"awac": float(token_count)}

    def _get_reply_lengths(self, rows: Ints) -> Ints:
        return self.transitions.turns.get_reply_lengths(self.transitions.turn[rows])

    def forward(self, rows: Ints) -> Mapping[str, Tensor]:
        transitions, guidance, awac = self.transitions, self.settings.guidance, self.settings.awac
        actions = transitions.turns.get_actions(transitions.turn[rows])
        self.embeddings = self.critic.vocabulary.embeddings  # full fine-tuning updates them
        hidden_states = self.critic.compute_distinct(
            np.concatenate([actions.state, transitions.next_state[rows]])
        )
        if not self.shared_trunk:
            with torch.no_grad():
                clone_states = self.clone.compute_distinct(actions.state)
                log_probs, tokens = self.clone.vocabulary.get_top_k(
                    clone_states.values, guidance.top_k
                )
            indices = clone_states.find_rows(actions.state)
            decisions = DecisionTokens.from_actions(
                actions, log_probs[indices], tokens[indices], guidance.min_p
            )
            return self.compute_value_terms(rows, decisions, hidden_states)[0]

        log_probs, top_k = self.critic.compute_log_probs_and_top_k(
            actions, hidden_states, guidance.top_k
        )
        decisions = DecisionTokens.from_actions(actions, *top_k, guidance.min_p)
        terms, advantage = self.compute_value_terms(rows, decisions, hidden_states)
        weight = self.to_tensor(transitions.count[rows[actions.turn]])
        weight[decisions.action] *= compute_advantage_weights(advantage, awac.beta, awac.cap)
        return terms | {"awac": -log_probs @ weight}

"""Token advantages from the text critic, and heads that approximate them for guided decoding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gametape.arrays import Ints
from gametape.losses.policy import mask_min_p
from gametape.methods.reply_trie import Backup, compute_token_values
from gametape.methods.reply_values import SUPPORT_CANDIDATES, ReplyValues
from gametape.methods.text_examples import TextExamples
from gametape.methods.token_features import TokenFeatures
from gametape.models.adapters.handle import REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.settings import GuidanceSettings
from gametape.models.values.heads import TokenHeads
from gametape.tokens.turns import Turns
from gametape.training.examples import Examples
from gametape.training.objective import Objective

# Replies in free text have many plausible openings, and the best intent may have a rare one.
MIN_TOP_K = 24


@dataclass(frozen=True)
class TokenAdvantages:
    """One row per distinct state within the replies, and one column per candidate token."""

    states: Ints
    tokens: Tensor
    """The clone's most probable tokens, and always the reply's own."""
    log_probs: Tensor
    advantages: Tensor
    features: TokenFeatures
    """The clone's."""

    @classmethod
    def from_examples(
        cls,
        backbone: Backbone,
        values: ReplyValues,
        examples: TextExamples,
        rows: Ints,
        backup: Backup,
    ) -> Self:
        """Compute them along the replies of `examples.turns[rows]`."""
        turns, guidance = examples.turns[rows], GuidanceSettings(top_k=MIN_TOP_K)
        features = TokenFeatures.from_turns(
            backbone, turns, guidance, shared_trunk=True, critic_name=REFERENCE
        )
        actions = features.actions
        tokens = features.top_tokens(actions.state).numpy()
        is_missing = (tokens != actions.token[:, None]).all(1)
        tokens[is_missing, -1] = actions.token[is_missing]
        candidates, advantages = values.score_candidates(
            examples.source_rows[rows], SUPPORT_CANDIDATES
        )
        advantages[examples.is_stock[rows], 0] = 0  # it has replaced the logged reply
        logged_replies, q = _get_replies(values.turns), np.empty(tokens.shape, np.float32)
        for index, reply in enumerate(_get_replies(turns)):
            replies = [reply, *(logged_replies[row] for row in candidates[index, 1:])]
            span = slice(*np.searchsorted(actions.turn, [index, index + 1]))
            q[span] = compute_token_values(replies, advantages[index], tokens[span], backup)
        states, indices = np.unique(actions.state, return_index=True)
        return cls(
            states,
            torch.from_numpy(tokens[indices]),
            features.top_log_probs(states),
            torch.from_numpy(q - q.max(1, keepdims=True))[indices],
            features,
        )


def _get_replies(turns: Turns) -> list[Ints]:
    return turns.tree.get_sequences(turns.last, turns.tree.get_depths(turns.state) + 1)


class AdvantageRegression(Objective):
    """Fits the token heads to the advantages of plausible tokens, for guided decoding."""

    monitor = "advantage"
    weights = {"advantage": 1.0}

    def __init__(self, heads: TokenHeads, targets: TokenAdvantages, min_p: float) -> None:
        super().__init__()
        features = targets.features
        self.heads, self._targets, self._features = heads.requires_grad_(True), targets, features
        self._is_plausible = mask_min_p(targets.log_probs, min_p)
        actions, has_choice = features.actions, self._is_plausible.sum(1).numpy() > 1
        is_held_out = np.isin(targets.states, actions.state[features.turns.held_out[actions.turn]])
        has_choice[~is_held_out] |= not has_choice[~is_held_out].any()
        self.examples = Examples.from_rows(np.flatnonzero(has_choice & ~is_held_out))
        self.held_out = Examples.from_rows(np.flatnonzero(has_choice & is_held_out))

    def split_shards(self, rows: Ints, shard_count: int) -> list[Ints]:
        return np.array_split(rows, shard_count)

    def split_micro_batches(self, rows: Ints) -> list[Ints]:
        return [rows[indices] for indices in self._features.hidden_states.split_batches(rows)]

    def get_denominators(self, rows: Ints) -> Mapping[str, float]:
        return {"advantage": float(self._is_plausible[rows].sum())}

    def forward(self, rows: Ints) -> Mapping[str, Tensor]:
        heads, targets = self.heads, self._targets
        state = self._features.hidden_states(targets.states[rows])
        q = heads.compute_q(state, targets.tokens[rows], self._features.embeddings)
        errors = q - heads.compute_v(state)[..., None] - targets.advantages[rows].to(q.device)
        return {"advantage": errors.square().mean(0)[self._is_plausible[rows]].sum()}

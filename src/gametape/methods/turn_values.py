"""The turn-value objective."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from gametape.arrays import Ints
from gametape.losses.values import compute_expectile_loss, compute_td_loss
from gametape.methods.job import Job
from gametape.methods.transitions import Transitions
from gametape.methods.values import ValueObjective
from gametape.models.values.features import FeatureTable
from gametape.models.values.heads import TurnHeads
from gametape.tokens.turns import TERMINAL, Turns


class TurnValues(ValueObjective[TurnHeads]):
    """ArCHer's critic loss.

    On Monte-Carlo transitions with expectile 0.5, it learns the logging policy's values.
    """

    weights = {"q": 1.0, "v": 1.0}

    def get_denominators(self, rows: Ints) -> Mapping[str, float]:
        return {"q": len(rows), "v": len(rows), "final_q": self.count_final_turns(rows).sum()}

    def forward(self, rows: Ints) -> Mapping[str, Tensor]:
        transitions = self.transitions
        nodes = np.concatenate(
            [transitions.state[rows], transitions.last[rows], transitions.next_state[rows]]
        )
        state, reply, next_state = self.features(nodes).chunk(3)
        with torch.no_grad():
            target_q = self.target.compute_q(state, reply).clamp(*transitions.bounds)
            v_target = self.compute_v_target(rows, state, target_q)
            v_next = self.target.compute_v(next_state).clamp(*transitions.bounds)
        reward = self.to_tensor(transitions.reward[rows])
        discount = self.to_tensor(transitions.discount[rows])
        q_loss = compute_td_loss(self.heads.compute_q(state, reply), reward, discount, v_next)
        v = self.heads.compute_v(state)
        v_loss = compute_expectile_loss(v, v_target, self.bootstrap.expectile)
        weight = self.to_tensor(transitions.weight[rows])
        final_error = self.compute_final_error(rows, target_q.amin(0), reward)
        return {"q": q_loss @ weight, "v": v_loss @ weight, "final_q": final_error}

    def compute_v_target(self, rows: Ints, state: Tensor, logged_q: Tensor) -> Tensor:
        return logged_q


def get_turn_nodes(turns: Turns) -> Ints:
    """Return the nodes whose features are needed to compute the values of `turns`."""
    return np.concatenate([turns.state, turns.last, turns.next_state[turns.next_state != TERMINAL]])


def create_turn_heads(
    job: Job,
    transitions: Transitions,
    features: FeatureTable,
    hidden: int,
    whiten: bool,
    pooled_tokens: int = 0,
) -> TurnHeads:
    torch.manual_seed(job.seed)
    heads = TurnHeads(features.values.shape[1], hidden, whiten, pooled_tokens)
    heads.state_norm.fit_statistics(features(transitions.state[~transitions.held_out]))
    heads.reply_norm.fit_statistics(features(transitions.last[~transitions.held_out]))
    heads.initialize_scale(transitions.mean_return, job.scale)
    return heads.to(job.backbone.device)

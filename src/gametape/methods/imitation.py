"""The supervised objective for policy adapters: cross-entropy on the assistant turns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from gametape.arrays import Floats, Ints
from gametape.methods.job import Job
from gametape.methods.state_weighting import balance_state_weights
from gametape.models.adapters.handle import POLICY
from gametape.models.backbone import Backbone
from gametape.models.values.features import FeatureTable, LiveFeatures
from gametape.tokens.turns import Turns
from gametape.training.examples import Examples
from gametape.training.objective import Objective
from gametape.training.settings import FitSettings


@dataclass(frozen=True)
class Teacher:
    """A distribution over the top-k next tokens, at each state within the logged replies."""

    tokens: FeatureTable
    probs: FeatureTable


class Imitation(Objective):
    """Cross-entropy against the logged tokens or, with a `teacher`, the KL divergence from it."""

    monitor = "imitation"
    weights = {"imitation": 1.0}

    def __init__(
        self,
        backbone: Backbone,
        turns: Turns,
        examples: Examples,
        held_out: Examples,
        teacher: Teacher | None = None,
    ) -> None:
        super().__init__()
        policy_handle = backbone.adapters.start_training(POLICY)
        self.adapter = backbone.adapters.unfreeze_adapter(policy_handle)
        self.features = LiveFeatures(backbone, policy_handle, turns.tree)
        self.turns, self.teacher = turns, teacher
        self.examples, self.held_out = examples, held_out

    def split_shards(self, rows: Ints, shard_count: int) -> list[Ints]:
        shards = self.features.split_shards(self.turns.last[rows], shard_count)
        return [rows[indices] for indices in shards]

    def split_micro_batches(self, rows: Ints) -> list[Ints]:
        return [rows[indices] for indices in self.features.split_batches(self.turns.last[rows])]

    def get_denominators(self, rows: Ints) -> Mapping[str, float]:
        return {"imitation": float(self.turns.get_reply_lengths(rows).sum())}

    def forward(self, rows: Ints) -> Mapping[str, Tensor]:
        actions = self.turns.get_actions(rows)
        if self.teacher is None:
            return {"imitation": -self.features.compute_action_log_probs(actions).sum()}
        log_probs = self.features.gather_log_probs(
            actions.state, self.teacher.tokens(actions.state)
        )
        probs = self.teacher.probs(actions.state).to(log_probs.device)
        return {"imitation": (probs.xlogy(probs) - probs * log_probs).sum()}


def fit_imitation(
    job: Job, objective: Imitation, settings: FitSettings, phase: str = "policy"
) -> None:
    trained_rows = job.fit_objective(objective, settings, phase)
    fraction = job.turns.compute_episode_fraction(objective.turns.episode[trained_rows])
    job.journal.record_metrics(phase, {"episode_share": fraction})


def create_episode_examples(turns: Turns, mask: np.ndarray) -> tuple[Examples, Examples]:
    """Return training and held-out examples, each of one episode's turns that `mask` selects."""
    train_rows = np.flatnonzero(mask & ~turns.held_out)
    held_out_rows = np.flatnonzero(mask & turns.held_out)
    return (
        Examples(train_rows, turns.get_episode_bounds(train_rows)),
        Examples(held_out_rows, turns.get_episode_bounds(held_out_rows)),
    )


def create_weighted_examples(
    turns: Turns, weights: Floats, preference: Floats
) -> tuple[Examples, Examples]:
    """Return training and held-out examples of one turn each, sampled in proportion to `weights`.

    The training weights are first rescaled by `balance_state_weights`, using `preference`.
    """

    def create_examples(split_mask: np.ndarray, sampling_weights: Floats) -> Examples:
        rows = np.flatnonzero((weights > 0) & split_mask)
        return Examples.from_weighted_rows(rows, sampling_weights[rows], turns.episode[rows])

    return (
        create_examples(~turns.held_out, balance_state_weights(turns, weights, preference)),
        create_examples(turns.held_out, weights),
    )

"""The base class of the turn-value and token-value objectives."""

from collections.abc import Mapping
from typing import Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from gametape.arrays import Ints
from gametape.methods.settings import BootstrapSettings
from gametape.methods.transitions import Transitions
from gametape.models.values.features import Features
from gametape.models.values.heads import Heads, apply_polyak_update, create_target
from gametape.training.objective import Objective

HeadsT = TypeVar("HeadsT", bound=Heads)
# Values have diverged when their error is this many times the range of possible returns.
DIVERGENCE_FACTOR = 5


class ValueObjective(Objective, Generic[HeadsT]):
    """Trains `heads` against a target copy, and also the feature extractor's `adapter` if given."""

    def __init__(
        self,
        heads: HeadsT,
        transitions: Transitions,
        features: Features,
        settings: BootstrapSettings,
        adapter: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.heads = heads.requires_grad_(True)
        self.target = cast(HeadsT, create_target(heads))
        self.adapter = adapter
        self.transitions, self.features, self.bootstrap = transitions, features, settings
        # One forward pass over an episode gives the values of all its turns.
        by_episode = adapter is not None
        self.examples = transitions.create_examples(held_out=False, by_episode=by_episode)
        self.held_out = transitions.create_examples(held_out=True, by_episode=by_episode)
        # Bootstrapped targets change as values improve, so the error against them is a poor sign
        # of overfitting. The targets of final turns are constant.
        self.monitor = "final_q" if (transitions.discount == 0).any() else "q"

    def split_shards(self, rows: Ints, shard_count: int) -> list[Ints]:
        shards = self.features.split_shards(self._get_deepest_nodes(rows), shard_count)
        return [rows[indices] for indices in shards]

    def split_micro_batches(self, rows: Ints) -> list[Ints]:
        batches = self.features.split_batches(self._get_deepest_nodes(rows))
        return [rows[indices] for indices in batches]

    def _get_deepest_nodes(self, rows: Ints) -> Ints:
        return np.maximum(self.transitions.last[rows], self.transitions.next_state[rows])

    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        if self.adapter is None:
            return [(self.heads, 1.0)]
        # The heads standardise their inputs. If states have similar features, as in scripted
        # dialogue, a small update of the adapter is therefore a large change for the heads.
        return [(self.heads, 1.0), (self.adapter, self.heads.state_norm.contrast)]

    def detect_failure(self, terms: Mapping[str, float]) -> str | None:
        low, high = self.transitions.bounds
        # Every target lies within the bounds, so a large error means a value far outside them.
        if (error := max(terms["q"], terms["v"]) ** 0.5) > DIVERGENCE_FACTOR * max(high - low, 1):
            return f"values have diverged (RMS error {error:.3g}, return range {high - low:.3g})"
        return None

    def after_step(self, step: int) -> None:
        if step % self.bootstrap.polyak_interval == 0:
            apply_polyak_update(self.target, self.heads, self.bootstrap.polyak_rate)

    def count_final_turns(self, rows: Ints) -> Ints:
        """Return the number of final turns merged into each of `rows`."""
        return self.transitions.count[rows] * (self.transitions.discount[rows] == 0)

    def compute_final_error(self, rows: Ints, target_q: Tensor, reward: Tensor) -> Tensor:
        """Return the summed squared error on final turns of the averaged Q, which policies use."""
        return (target_q - reward).square() @ self.to_tensor(self.count_final_turns(rows))

    def to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.heads.offset.device)

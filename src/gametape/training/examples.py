"""Training examples, and the sampling of batches from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gametape.arrays import Floats, Ints, concatenate_ranges


@dataclass(frozen=True)
class Examples:
    """An example is a set of rows of an objective's table: one turn, or a full episode."""

    rows: Ints
    bounds: Ints
    """Example i is `rows[bounds[i] : bounds[i + 1]]`."""
    sampling_weights: Floats | None = None
    """Examples are sampled in proportion to these. If None, an epoch has each example once."""
    group_ids: Ints | None = None
    """Sampled examples of one group are kept adjacent, because they share a token prefix."""

    @classmethod
    def from_rows(cls, rows: Ints) -> Self:
        return cls(rows, np.arange(len(rows) + 1))

    @classmethod
    def from_weighted_rows(cls, rows: Ints, sampling_weights: Floats, group_ids: Ints) -> Self:
        return replace(cls.from_rows(rows), sampling_weights=sampling_weights, group_ids=group_ids)

    def __len__(self) -> int:
        return max(len(self.bounds) - 1, 0)

    def sample_batches(self, batch_size: int, rng: np.random.Generator) -> Iterator[Ints]:
        """Yield the rows of `batch_size` examples at a time, indefinitely."""
        pending = np.empty(0, np.int64)
        while True:
            if len(pending) < batch_size:
                pending = np.concatenate([pending, self._sample_epoch(rng)])
            indices, pending = pending[:batch_size], pending[batch_size:]
            yield self.rows[concatenate_ranges(self.bounds[indices], self.bounds[indices + 1])]

    def _sample_epoch(self, rng: np.random.Generator) -> Ints:
        if self.sampling_weights is None or self.group_ids is None:
            return rng.permutation(len(self))
        # Systematic resampling: each example's count is within 1 of its expected count.
        quantiles = (rng.random() + np.arange(len(self))) / len(self)
        cumulative_weights = np.cumsum(self.sampling_weights)
        indices = np.searchsorted(
            cumulative_weights / cumulative_weights[-1], quantiles, side="right"
        )
        # Repeats are shuffled separately, so that a high-weight example cannot fill a batch.
        repeat_indices = np.arange(len(indices)) - np.searchsorted(indices, indices)
        group_keys = self.group_ids[indices] * len(indices) + repeat_indices
        groups = np.unique(group_keys, return_inverse=True)[1]
        return indices[np.argsort(rng.permutation(groups.max() + 1)[groups], kind="stable")]

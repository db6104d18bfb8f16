"""The interface between a training method and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor, nn

from gametape.arrays import Ints
from gametape.training.examples import Examples


class Objective(nn.Module, ABC):
    """A module whose unfrozen parameters are trained, and whose forward pass returns loss terms.

    `rows` are indices into the objective's own table of turns or transitions.
    """

    examples: Examples
    held_out: Examples
    weights: Mapping[str, float]
    """The weight of each term in the loss. Other terms are only reported."""
    monitor: str
    """The term whose held-out value is used for early stopping."""

    @abstractmethod
    def split_shards(self, rows: Ints, parts: int) -> list[Ints]:
        """Split `rows` into `parts` shards of equal cost, one per rank. A shard may be empty."""

    def prepare_shard(self, rows: Ints) -> Ints:
        """Preprocess a shard without gradients, e.g. by sampling. Return the rows to train on."""
        return rows

    @abstractmethod
    def split_micro_batches(self, rows: Ints) -> list[Ints]:
        """Split `rows` into micro-batches that each fit in one forward pass."""

    @abstractmethod
    def get_denominators(self, rows: Ints) -> Mapping[str, float]:
        """Return the count by which each term's sum over `rows` is divided."""

    @abstractmethod
    def forward(self, rows: Ints) -> Mapping[str, Tensor]:
        """Return each term, summed over `rows`."""

    def get_parameter_groups(self) -> list[tuple[nn.Module, float]]:
        """Return the modules to train, each with its learning rate multiplier."""
        return [(self, 1.0)]

    def detect_failure(self, terms: Mapping[str, float]) -> str | None:
        """Return an error description if a step's mean `terms` show that training has failed."""
        return None

    def after_step(self, step: int) -> None:
        """Called after each optimiser update. `step` starts at 1."""

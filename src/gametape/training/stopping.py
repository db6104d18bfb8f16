"""Early stopping on held-out loss."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

PATIENCE = 2  # consecutive validations outside the tolerance


@dataclass(frozen=True)
class Snapshot:
    step: int
    loss: float
    state: dict[str, Tensor]


class EarlyStopping:
    """Keeps the latest weights whose held-out loss is within `tolerance` of the lowest seen.

    It keeps the latest, and not the best, because held-out loss is dominated by common states. It
    plateaus while the rare states that determine the return are still being learned.
    """

    def __init__(self, module: nn.Module, tolerance: float) -> None:
        self._module, self._tolerance = module, tolerance
        self._lowest_loss = math.inf
        self._bad_validation_count = 0
        self._snapshot: Snapshot | None = None

    def should_stop(self, step: int, loss: float) -> bool:
        self._lowest_loss = min(self._lowest_loss, loss)
        if loss <= self._lowest_loss + self._tolerance:
            weights = self._module.state_dict().items()
            state = {name: value.to("cpu", copy=True) for name, value in weights}
            self._snapshot, self._bad_validation_count = Snapshot(step, loss, state), 0
        else:
            self._bad_validation_count += 1
        return self._bad_validation_count >= PATIENCE

    def restore_snapshot(self) -> Snapshot | None:
        """Load and return the snapshot. Return None if no validation has produced one."""
        if self._snapshot:
            self._module.load_state_dict(self._snapshot.state)
        return self._snapshot

    def state_dict(self) -> dict[str, Tensor]:
        if not self._snapshot:
            return {}
        scalars = [
            self._lowest_loss,
            self._bad_validation_count,
            self._snapshot.step,
            self._snapshot.loss,
        ]
        return self._snapshot.state | {"": torch.tensor(scalars, dtype=torch.float64)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if weights := dict(state):
            self._lowest_loss, bad_validation_count, step, loss = weights.pop("").tolist()
            self._snapshot, self._bad_validation_count = (
                Snapshot(int(step), loss, weights),
                int(bad_validation_count),
            )

"""Selection of the candidate with the highest validation return."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

# The `state_dict` key of the scalars. No parameter can have an empty name.
SCALARS_KEY = ""


def select_best_candidate(returns: Sequence[float], *, tie_break: Literal["first", "last"]) -> int:
    """Return the index of the highest of `returns`. NaN ranks lowest."""
    indices = range(len(returns))
    return max(
        indices if tie_break == "first" else reversed(indices),
        key=lambda index: -math.inf if math.isnan(returns[index]) else returns[index],
    )


@dataclass(frozen=True)
class WeightsCandidate:
    index: int
    validation_return: float
    weights: dict[str, Tensor]


class BestWeightsTracker:
    """Holds a CPU copy of the weights of `module` with the highest return; the last of a tie."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._best: WeightsCandidate | None = None

    def record_candidate(self, index: int, validation_return: float) -> None:
        """Compare the module's current weights, identified by `index`, with the best so far."""
        returns = [self._best.validation_return] if self._best else []
        if select_best_candidate([*returns, validation_return], tie_break="last") == len(returns):
            state = self._module.state_dict()
            weights = {name: value.to("cpu", copy=True) for name, value in state.items()}
            self._best = WeightsCandidate(index, validation_return, weights)

    def restore_best(self) -> WeightsCandidate | None:
        """Load the best weights into the module. Return None if no candidate was recorded."""
        if self._best:
            self._module.load_state_dict(self._best.weights)
        return self._best

    def state_dict(self) -> dict[str, Tensor]:
        if not self._best:
            return {}
        # Stored checkpoints fix this layout: lowest loss, an unused counter, index, loss.
        loss = -self._best.validation_return
        scalars = torch.tensor([loss, 0, self._best.index, loss], dtype=torch.float64)
        return self._best.weights | {SCALARS_KEY: scalars}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        if weights := dict(state):
            _, _, index, loss = weights.pop(SCALARS_KEY).tolist()
            self._best = WeightsCandidate(int(index), -loss, weights)

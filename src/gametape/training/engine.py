"""Applies optimiser updates on a single device."""

from collections.abc import Callable, Mapping, Sequence

import torch
from accelerate import Accelerator
from torch import Tensor

from gametape.training.optimizer import Optimizer

MAX_GRADIENT_NORM = 1.0

Loss = Callable[[], Tensor]


class Engine:
    """Between updates the weights are unsharded, and can be used without the engine."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.parameters = [p for group in optimizer.param_groups for p in group["params"]]
        self.accelerator = self._create_accelerator()

    def apply_update(self, losses: Sequence[Loss]) -> bool:
        """Take one optimiser step on the sum of `losses`. Return whether it was finite."""
        for loss in losses:
            self.accelerator.backward(loss())
        for parameter in self.parameters:
            if parameter.grad is None:  # match ZeRO, which always updates every parameter
                parameter.grad = torch.zeros_like(parameter)
        gradient_norm = self.accelerator.clip_grad_norm_(self.parameters, MAX_GRADIENT_NORM)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return bool(gradient_norm.isfinite())

    def get_moments(self) -> dict[str, Tensor]:
        """Return the optimiser's moment estimates, unsharded so that any engine can load them."""
        return {
            f"{i}.{name}": self._get_moment(parameter, name).cpu()
            for i, parameter in enumerate(self.parameters)
            for name in self._get_moment_names(parameter)
        }

    def load_moments(self, moments: Mapping[str, Tensor], steps: int) -> None:
        # The optimiser creates its state in the first step, so take a step that changes nothing.
        self.optimizer.set_learning_rate(0.0)
        self.apply_update([lambda: 0 * torch.stack([p.sum() for p in self.parameters]).sum()])
        for i, parameter in enumerate(self.parameters):
            for name in self._get_moment_names(parameter):
                self._set_moment(parameter, name, moments[f"{i}.{name}"].to(parameter.device))
        for state in self.optimizer.state.values():
            if "step" in state:
                state["step"].fill_(steps)

    def close(self) -> None:
        self.optimizer.state.clear()

    def _create_accelerator(self) -> Accelerator:
        # The backbone handles mixed precision. Adapters, heads and targets stay in fp32.
        return Accelerator(mixed_precision="no", gradient_accumulation_steps=1)

    def _get_moment_names(self, parameter: Tensor) -> list[str]:
        return [name for name in self.optimizer.state[parameter] if name != "step"]

    def _get_moment(self, parameter: Tensor, name: str) -> Tensor:
        return self.optimizer.state[parameter][name]

    def _set_moment(self, parameter: Tensor, name: str, value: Tensor) -> None:
        self.optimizer.state[parameter][name].copy_(value)

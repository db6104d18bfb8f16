"""AdamW, combined with Muon for the matrices of weights that set `uses_muon`."""

from typing import Any

import torch

from gametape.models.adapters.weights import LoraWeights, Weights
from gametape.training.muon import apply_muon_update
from gametape.training.objective import Objective


class Optimizer(torch.optim.AdamW):
    """Implements both algorithms, because DeepSpeed accepts only one optimiser."""

    def __init__(self, objective: Objective, weight_decay: float) -> None:
        groups: list[dict[str, Any]] = []
        for module, multiplier in objective.get_parameter_groups():
            matrices = dict.fromkeys(
                matrix
                for submodule in module.modules()
                if isinstance(submodule, Weights | LoraWeights) and submodule.uses_muon
                for matrix in submodule.matrices
            )
            adamw_parameters = [
                p for p in module.parameters() if p.requires_grad and p not in matrices
            ]
            groups.append({"params": adamw_parameters, "lr_multiplier": multiplier, "muon": False})
            groups.append({"params": list(matrices), "lr_multiplier": multiplier, "muon": True})
        groups = [group for group in groups if group["params"]]
        super().__init__(groups, 0.0, betas=(0.9, 0.99), weight_decay=weight_decay, fused=True)

    def set_learning_rate(self, learning_rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = learning_rate * group["lr_multiplier"]

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["muon"]:
                apply_muon_update(group["params"], self.state, group["lr"], group["weight_decay"])
        super().step()  # skips Muon's matrices, whose gradients are now None

"""Containers of trainable parameters, grouped for the optimiser."""

from collections.abc import Iterable
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D


class Weights(nn.Module):
    """A model's parameters without its layers, so that `train()` does not enable dropout."""

    def __init__(self, model: Any, *, uses_muon: bool = False) -> None:
        super().__init__()
        self.uses_muon = uses_muon
        """Whether the optimiser updates `matrices` with Muon."""
        matrices = {layer.weight: None for layer in find_linear_layers(model).values()}
        self.matrices = nn.ParameterList(matrices)
        self.others = nn.ParameterList(p for p in model.parameters() if p not in matrices)


class LoraWeights(nn.ModuleList):
    uses_muon = False

    @property
    def matrices(self) -> Iterable[nn.Parameter]:
        return self.parameters()


def find_linear_layers(model: Any) -> dict[str, Any]:
    """Return all linear layers except the output projection. They are found by their type."""
    projection = model.get_output_embeddings()
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and layer is not projection
    }

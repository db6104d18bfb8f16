"""PEFT's LoRA layers, with a faster forward pass that can route each row to its own adapter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import peft
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from gametape.errors import GametapeError
from gametape.models.adapters.interface import ModelLoader
from gametape.models.adapters.shared_base import PeftTuning
from gametape.models.adapters.weights import LoraWeights, find_linear_layers
from gametape.models.settings import ModelSettings


@dataclass
class _Routing:
    """The adapters that the layers run. PEFT's `set_adapter` would freeze all others."""

    adapter_name: str = ""
    rows_by_adapter: Mapping[str, Tensor] = field(default_factory=dict)
    """Empty unless the batch mixes several adapters."""


class Lora(PeftTuning):
    def __init__(self, settings: ModelSettings, load_model: ModelLoader) -> None:
        super().__init__(settings, load_model)
        self._target_layers = find_linear_layers(self.base_model)
        self._layers: list[Any] = []
        self._routing = _Routing()

    def activate_adapter(self, name: str) -> Any:
        self._routing.adapter_name = name
        return self.base_model

    @contextmanager
    def route_rows(self, names: Sequence[str]) -> Iterator[None]:
        row_names, device = np.array(names), self.base_model.device
        self._routing.rows_by_adapter = {
            name: torch.tensor(np.flatnonzero(row_names == name), device=device)
            for name in set(names)
        }
        try:
            yield
        finally:
            self._routing.rows_by_adapter = {}

    def get_scales(self, name: str) -> list[float]:
        return [float(layer.scaling[name]) for layer in self._layers if name in layer.scaling]

    def get_weights(self, name: str) -> nn.Module:
        weights = LoraWeights(
            modules[name]
            for layer in self._layers
            for modules in (layer.lora_A, layer.lora_B, layer.lora_dropout)
            if name in modules
        )
        weights.uses_muon = self.settings.uses_muon
        return weights

    def _create_config(self) -> Any:
        return peft.LoraConfig(
            r=self.settings.lora.rank,
            lora_alpha=self.settings.lora.alpha,
            lora_dropout=self.settings.lora.dropout,
            target_modules=[name.rpartition(".")[2] for name in self._target_layers],
            task_type=self._task_type,
        )

    def _attach_adapter(self, name: str, config: Any) -> None:
        # Quantisation replaces GPT-2's transposed Conv1D layers. An adapter loads on either kind.
        config.fan_in_fan_out = any(
            isinstance(layer, Conv1D) for layer in self._target_layers.values()
        )
        super()._attach_adapter(name, config)
        layers = self.base_model.modules()
        self._layers = [layer for layer in layers if isinstance(layer, peft.tuners.lora.LoraLayer)]
        if not all(_is_plain_lora(layer, name) for layer in self._layers):
            raise GametapeError(
                f"adapter '{name}': only plain LoRA on linear layers is supported, "
                "without variants such as DoRA, embedding adapters or lora_bias"
            )
        for layer in self._layers:
            layer.forward = partial(_run_routed_layer, layer, self._routing)


def _is_plain_lora(layer: Any, name: str) -> bool:
    """Return whether `_run_routed_layer` implements every feature that the adapter uses."""
    return not (
        name in layer.lora_variant or name in layer.lora_embedding_A or layer.lora_bias.get(name)
    )


def _run_routed_layer(layer: Any, routing: _Routing, x: Tensor) -> Tensor:
    flat_x = x.reshape(-1, x.shape[-1])
    if torch.is_autocast_enabled(x.device.type):  # cast once instead of in each matmul
        flat_x = flat_x.to(torch.get_autocast_dtype(x.device.type))
    y = layer.base_layer(flat_x)
    if routing.rows_by_adapter:
        # Some layers receive flattened rows, so `len(x)` may not be the row count.
        row_count = sum(map(len, routing.rows_by_adapter.values()))
        inputs, outputs = (tensor.view(row_count, -1, tensor.shape[1]) for tensor in (flat_x, y))
        for name, rows in routing.rows_by_adapter.items():
            row_inputs, row_outputs = inputs[rows].flatten(0, 1), outputs[rows].flatten(0, 1)
            row_outputs = _add_lora_delta(layer, name, row_inputs, row_outputs)
            outputs[rows] = row_outputs.view(len(rows), -1, row_outputs.shape[1])
    else:
        y = _add_lora_delta(layer, routing.adapter_name, flat_x, y)
    return y.view(*x.shape[:-1], -1)


def _add_lora_delta(layer: Any, name: str, x: Tensor, y: Tensor) -> Tensor:
    """Return `y` plus the adapter's output for `x`. May overwrite `y`."""
    if name not in layer.lora_A:
        return y
    low_rank = layer.lora_dropout[name](x) @ layer.lora_A[name].weight.to(x.dtype).T
    up_projection = layer.lora_B[name].weight.to(x.dtype).T
    # For an in-place update of a view, autograd either makes a copy or raises.
    addmm = y.addmm if y._is_view() else y.addmm_
    return addmm(low_rank, up_projection, alpha=layer.scaling[name])

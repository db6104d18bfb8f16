"""The backend that runs on any device: PyTorch's kernels and a dense attention mask."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import bitsandbytes
import psutil
import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation

from gametape.backends.protocol import OptimizationSettings
from gametape.backends.tree_mask import build_attention_bias, get_key_ranges
from gametape.tokens.layout import Batch

Forward = Callable[[Tensor], Tensor]
DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
# Fused attention kernels need an aligned mask.
LENGTH_MULTIPLE = 32


class ReferenceBackend:
    logits_chunk_bytes = 256 * 2**20
    prefers_causal_rows = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def select_dtype(self, precision: str) -> torch.dtype:
        if precision != "auto":
            return DTYPES[precision]
        return torch.bfloat16 if self._has_native_bf16() else torch.float32

    def select_text_encoder_dtype(self) -> torch.dtype:
        return self.select_dtype("auto")

    def get_total_memory(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        return psutil.virtual_memory().total

    def get_nf4_cache_directory(self, name: str, revision: str, dtype: torch.dtype) -> Path | None:
        return None

    def optimize_model(self, model: Any, settings: OptimizationSettings) -> None:
        for layer in model.modules():
            if forward := self._create_forward(layer, settings):
                layer.forward = forward

    def build_attention_inputs(
        self, batch: Batch, virtual_token_count: int, dtype: torch.dtype
    ) -> tuple[Batch, dict[str, Any]]:
        batch = batch.pad_to_multiple(LENGTH_MULTIPLE)
        keys, subtree_ends = get_key_ranges(batch, virtual_token_count)
        queries = keys[virtual_token_count:]
        bias = build_attention_bias(queries, keys, subtree_ends, dtype, self.device)
        return batch, {"attention_mask": bias[None, None]}

    def apply_linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return nn.functional.linear(inputs, weight, bias)

    def _has_native_bf16(self) -> bool:
        return self.device.type == "cuda" and torch.cuda.is_bf16_supported(
            including_emulation=False
        )

    def _create_forward(self, layer: Any, settings: OptimizationSettings) -> Forward | None:
        """Return a faster equivalent of `layer.forward`, if there is one."""
        if isinstance(layer, NewGELUActivation):  # eight operations, each saved for backward
            return partial(nn.functional.gelu, approximate="tanh")
        if settings.copy_weights and isinstance(layer, bitsandbytes.nn.Linear4bit):
            return partial(nn.functional.linear, weight=dequantize_weight(layer), bias=layer.bias)
        return None


def dequantize_weight(layer: Any) -> Tensor:
    return bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)

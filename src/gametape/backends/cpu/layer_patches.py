"""CPU replacements for the `forward` method of linear and normalisation layers."""

from functools import partial
from typing import Any

import bitsandbytes
import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from gametape.backends.cpu.linear import PrepackedLinear, apply_linear, has_onednn
from gametape.backends.cpu.rms_norm import apply_rms_norm
from gametape.backends.protocol import OptimizationSettings
from gametape.backends.reference import Forward, dequantize_weight

# Other classes with this suffix compute something else: Gemma's adds 1 to its weight.
RMS_NORMS = {f"{name}RMSNorm" for name in ("Granite", "Llama", "Mistral", "Phi3", "Qwen2", "Qwen3")}


def create_forward(layer: Any, settings: OptimizationSettings) -> Forward | None:
    """Return a faster equivalent of `layer.forward`, if there is one."""
    if settings.frozen and type(layer).__name__ in RMS_NORMS:
        return partial(apply_rms_norm, weight=layer.weight, epsilon=layer.variance_epsilon)
    if settings.copy_weights and isinstance(layer, bitsandbytes.nn.Linear4bit):
        dtype = layer.weight.quant_state.dtype
        if has_onednn(layer.weight.device, dtype):
            return PrepackedLinear(partial(dequantize_weight, layer), layer.bias, dtype)
    if type(layer) in (nn.Linear, Conv1D):
        return _create_linear_forward(layer, settings.copy_weights)
    return None


def _create_linear_forward(layer: Any, copy_weights: bool) -> Forward:
    def get_weight() -> Tensor:
        return layer.weight.T if isinstance(layer, Conv1D) else layer.weight

    def run_linear(inputs: Tensor) -> Tensor:
        return apply_linear(inputs, get_weight(), layer.bias)

    if not (copy_weights and has_onednn(layer.weight.device, layer.weight.dtype)):
        return run_linear
    # Only decoding justifies the copy: with few rows, packing the weight dominates the matmul.
    prepacked = PrepackedLinear(get_weight, layer.bias, layer.weight.dtype)
    return lambda inputs: (prepacked if torch.is_inference_mode_enabled() else run_linear)(inputs)

"""Selects the compute backend of a device."""

from functools import cache

import torch
from torch import Tensor

from gametape.backends.cpu.backend import CpuBackend
from gametape.backends.protocol import ComputeBackend
from gametape.backends.reference import ReferenceBackend


@cache
def select_backend(device: torch.device) -> ComputeBackend:
    return CpuBackend(device) if device.type == "cpu" else ReferenceBackend(device)


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Use the backend of the device of `weight`. For modules that move between devices."""
    return select_backend(weight.device).apply_linear(inputs, weight, bias)


def create_autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)

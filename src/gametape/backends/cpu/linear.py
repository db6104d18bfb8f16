"""Linear layers that use oneDNN on x86 CPUs.

PyTorch dispatches fp32 matmuls to MKL, which can take twice as long on AMD processors.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn

# For a smaller matmul, oneDNN's call overhead exceeds its gain.
MIN_ONEDNN_MULTIPLICATIONS = 2**23
# oneDNN compiles a kernel per shape, so the row count is rounded up: to this many significant bits,
# but to a multiple of at most MAX_ROW_MULTIPLE.
ROW_COUNT_BITS, MAX_ROW_MULTIPLE = 5, 32


@cache
def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    capability = {torch.float32: "avx2", torch.bfloat16: "avx512_bf16"}.get(dtype, "")
    available = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return available and bool(torch.cpu.get_capabilities().get(capability))


@cache
def has_avx512() -> bool:
    """Without AVX-512, MKL is up to 20% faster than oneDNN, unless the weight is prepacked."""
    return bool(torch.cpu.get_capabilities().get("avx512_f"))


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `nn.functional.linear`, with oneDNN where that is faster."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
    is_faster = x.numel() * len(weight) >= MIN_ONEDNN_MULTIPLICATIONS and has_avx512()
    if not (is_faster and weight.dtype == dtype and has_onednn(weight.device, dtype)):
        return nn.functional.linear(x, weight, bias)
    return _LinearFunction.apply(x.to(dtype), weight, bias)


class PrepackedLinear:
    """A frozen layer whose weight is packed into oneDNN's layout once, not in every matmul.

    This needs one copy of the weight, and a second if there is a backward pass.
    """

    def __init__(
        self, get_weight: Callable[[], Tensor], bias: Tensor | None, dtype: torch.dtype
    ) -> None:
        self._get_weight, self.bias, self._dtype = get_weight, bias, dtype

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self._dtype)
        if x.requires_grad:
            return _PrepackedLinearFunction.apply(x, self)
        return _compute_matmul(x, self.packed_weight, self.bias)

    @cached_property
    def packed_weight(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._get_weight().detach().contiguous())

    @cached_property
    def packed_transposed_weight(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self._get_weight().detach().T.contiguous())


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return _compute_matmul(x, weight, bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs_grad = context.saved_tensors, context.needs_input_grad
        return (
            _compute_matmul(grad, weight.T) if needs_grad[0] else None,
            _call_onednn(_pad_rows(grad).T, _pad_rows(x).T) if needs_grad[1] else None,
            grad.sum_to_size(len(weight)) if needs_grad[2] else None,
        )


class _PrepackedLinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, layer: PrepackedLinear) -> Tensor:
        context.layer = layer
        return _compute_matmul(x, layer.packed_weight, layer.bias)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _compute_matmul(grad, context.layer.packed_transposed_weight), None


def _compute_matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = _call_onednn(_pad_rows(x), weight, bias)
    # Unlike a view, a resized tensor allows the in-place addition of a LoRA delta.
    return y.resize_(*x.shape[:-1], y.shape[1])


def _pad_rows(x: Tensor) -> Tensor:
    """Flatten `x` to a matrix, and append zero rows to round up the row count."""
    rows = x.reshape(-1, x.shape[-1])
    multiple = min(2 ** max(len(rows).bit_length() - ROW_COUNT_BITS, 0), MAX_ROW_MULTIPLE)
    padding = -len(rows) % multiple
    return torch.cat([rows, rows.new_zeros(padding, rows.shape[1])]) if padding else rows


def _call_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

"""Llama's RMSNorm with a frozen weight. PyTorch has no fused CPU kernel for it."""

from typing import Any

import torch
from torch import Tensor


def apply_rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return _RmsNorm.apply(x, weight, epsilon)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        x_fp32 = x.to(torch.float32, copy=True)
        norm = torch.linalg.vector_norm(x_fp32, dim=-1, keepdim=True)
        scale = norm.square_().div_(len(weight)).add_(epsilon).rsqrt_()
        context.save_for_backward(x, weight, scale)
        return x_fp32.mul_(scale).to(x.dtype).mul_(weight.to(x.dtype))

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        """Run LayerNorm's fused kernel with mean 0, then undo its gradient term for the mean."""
        x, weight, scale = context.saved_tensors
        mean, output_mask = torch.zeros_like(scale), [True, False, False]
        layer_norm_grad, _, _ = torch.ops.aten.native_layer_norm_backward(
            grad, x, weight.shape, mean, scale, weight.float(), None, output_mask
        )
        mean_term = (grad @ weight.to(grad.dtype))[..., None] * scale / len(weight)
        return layer_norm_grad.add_(mean_term.to(x.dtype)), None, None

"""Muon (Jordan et al., 2024): momentum, with each update approximately orthogonalised.

`torch.optim.Muon` always computes in bf16, which is 100 times slower on a CPU without bf16 support.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from gametape.backends.selection import select_backend

MOMENTUM = 0.95
# Newton-Schulz coefficients: iterating this polynomial moves singular values in (0, 1] close to 1.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEPS = 5
# The typical RMS of an AdamW update. Matching it lets both optimisers share a learning rate.
ADAM_RMS = 0.2


@torch.no_grad()
def apply_muon_update(
    matrices: Iterable[Tensor],
    state: Mapping[Tensor, Any],
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Update each matrix that has a gradient, and clear its gradient. `state[matrix]` is a dict."""
    matrices_by_shape = defaultdict(list)
    for matrix in matrices:
        if matrix.grad is not None:
            matrices_by_shape[matrix.shape].append(matrix)
    for shape, group in matrices_by_shape.items():
        directions = [_apply_nesterov_momentum(matrix, state[matrix]) for matrix in group]
        updates = _orthogonalize_matrices(torch.stack(directions))
        for matrix, update in zip(group, updates, strict=True):
            matrix.mul_(1 - learning_rate * weight_decay)
            matrix.sub_(update, alpha=learning_rate * ADAM_RMS * max(shape) ** 0.5)
            matrix.grad = None


def _apply_nesterov_momentum(matrix: Tensor, state: dict[str, Tensor]) -> Tensor:
    """Update the momentum in `state`, and return the Nesterov update direction."""
    assert matrix.grad is not None
    if not state:
        state["momentum"] = torch.zeros_like(matrix)
    return matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)


def _orthogonalize_matrices(stack: Tensor) -> Tensor:
    if stack.shape[1] > stack.shape[2]:
        return _orthogonalize_matrices(stack.mT).mT
    stack = stack / stack.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    stack = stack.to(select_backend(stack.device).select_dtype("auto"))
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = stack @ stack.mT
        stack = stack.baddbmm(
            gram.baddbmm(gram, gram, beta=CUBIC, alpha=QUINTIC), stack, beta=LINEAR
        )
    return stack

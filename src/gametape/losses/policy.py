"""Policy weights and distributions derived from advantages."""

import math

import torch
from torch import Tensor


def compute_advantage_weights(advantage: Tensor, beta: float, cap: float | None) -> Tensor:
    """Return the AWR and AWAC weights exp(`beta` * `advantage`), clipped to at most `cap`."""
    exponent = beta * advantage.detach()
    return (exponent if cap is None else exponent.clamp(max=math.log(cap))).exp()


def compute_guided_log_probs(
    log_probs: Tensor, advantage: Tensor, beta: float, min_p: float
) -> Tensor:
    """Return ILQL's policy over candidate tokens: log_softmax(`log_probs` + `beta` * `advantage`).

    The candidates are the policy's top-k tokens, selected before the advantage is added. Those
    that fail `mask_min_p` are excluded too, so no advantage can select an out-of-support token.
    """
    guided_logits = log_probs + beta * advantage
    return guided_logits.masked_fill(~mask_min_p(log_probs, min_p), -torch.inf).log_softmax(-1)


def mask_min_p(log_probs: Tensor, min_p: float) -> Tensor:
    """Return True for tokens whose probability is at least `min_p` times the highest."""
    return (log_probs - log_probs.amax(-1, keepdim=True)).exp() >= min_p

"""Value losses. Q and V estimates have the shape (heads, transitions)."""

import torch
from torch import Tensor


def compute_td_loss(q_t: Tensor, r_t: Tensor, discount_t: Tensor, v_next: Tensor) -> Tensor:
    """Return the squared TD error, summed over heads. `discount_t` is 0 at termination."""
    return (q_t - (r_t + discount_t * v_next).detach()).square().sum(0)


def compute_expectile_loss(v_t: Tensor, q_t: Tensor, expectile: float) -> Tensor:
    """Return the expectile regression loss of `v_t` on `q_t`, summed over heads.

    An `expectile` of 0.5 fits the mean, and 1 fits the maximum.
    """
    residual = q_t.detach() - v_t
    return (torch.where(residual >= 0, expectile, 1 - expectile) * residual.square()).sum(0)


def compute_conservative_loss(q_candidates: Tensor, q_t: Tensor) -> Tensor:
    """Return CQL's cross-entropy of the logged action, which must be in `q_candidates`."""
    return (q_candidates.logsumexp(-1) - q_t).sum(0)


def compute_lambda_return(q_t: Tensor, last_t: Tensor, discount_t: Tensor, lam: float) -> Tensor:
    """Return each token's lambda-return within its reply. `last_t` marks each reply's last token.

    With `lam` = 0 this is `q_t`. With `lam` = 1 it is the discounted Q of the reply's last token.
    """
    lambda_t = torch.where(last_t, 0.0, lam)
    returns, carry = (1 - lambda_t) * q_t, lambda_t * discount_t
    offset = 1
    while carry.any():  # a parallel scan, which takes log2(reply length) iterations
        returns = returns + carry * returns.roll(-offset)
        carry = carry * carry.roll(-offset)
        offset *= 2
    return returns

import random

import pytest
import torch

from gametape.losses.policy import compute_advantage_weights, compute_guided_log_probs
from gametape.losses.values import compute_expectile_loss, compute_lambda_return, compute_td_loss


@pytest.mark.parametrize("lam", [0.0, 0.3, 0.9, 1.0])
def test_lambda_return_matches_recursive_definition(lam):
    rng = random.Random(0)
    q = [rng.gauss(0, 1) for _ in range(200)]
    last = [rng.random() < 0.1 for _ in range(199)] + [True]
    discount, expected = [rng.random() for _ in q], list(q)
    for t in reversed(range(199)):
        if not last[t]:
            expected[t] = (1 - lam) * q[t] + lam * discount[t] * expected[t + 1]
    actual = compute_lambda_return(torch.tensor(q), torch.tensor(last), torch.tensor(discount), lam)
    assert actual.tolist() == pytest.approx(expected, abs=1e-5)


def test_targets_receive_no_gradient():
    value, target = torch.ones(2, 3, requires_grad=True), torch.zeros(3, requires_grad=True)
    losses = compute_td_loss(value, torch.zeros(3), torch.ones(3), target)
    losses = losses + compute_expectile_loss(value, target, 0.9)
    assert losses.tolist() == pytest.approx([2.2] * 3)
    losses.sum().backward()
    assert target.grad is None


def test_advantage_weights_are_capped_without_overflow():
    weights = compute_advantage_weights(torch.tensor([-1e9, 0.0, 1e9]), beta=20, cap=20)
    assert weights.tolist() == pytest.approx([0, 1, 20])


def test_guidance_cannot_select_a_token_below_min_p():
    log_probs = torch.tensor([[0.9, 0.099, 0.001]]).log()
    guided = compute_guided_log_probs(
        log_probs, torch.tensor([[0.0, 1.0, 1e6]]), beta=32, min_p=0.01
    )
    assert guided.exp()[0].tolist() == pytest.approx([0, 1, 0], abs=1e-6)

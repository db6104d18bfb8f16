from collections import defaultdict

import torch

from gametape.training.muon import apply_muon_update


def test_updates_match_torch_muon():
    torch.manual_seed(0)
    initial_weights = [torch.randn(shape) for shape in ((8, 24), (24, 8), (8, 24), (16, 16))]
    actual_weights, expected_weights = (
        [torch.nn.Parameter(weight.clone()) for weight in initial_weights] for _ in range(2)
    )
    state = defaultdict(dict)
    optimizer = torch.optim.Muon(expected_weights, 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for actual, expected in zip(actual_weights, expected_weights, strict=True):
            actual.grad = torch.randn_like(actual)
            expected.grad = actual.grad.clone()
        apply_muon_update(actual_weights, state, learning_rate=0.1, weight_decay=0.1)
        optimizer.step()
    for actual, expected, initial in zip(
        actual_weights, expected_weights, initial_weights, strict=True
    ):
        # `torch.optim.Muon` computes in bf16.
        assert (actual - expected).norm() < 0.05 * (expected - initial).norm()

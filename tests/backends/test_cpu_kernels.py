"""The CPU kernels match the implementations of PyTorch and `transformers`."""

import pytest
import torch
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from gametape.backends.cpu import linear
from gametape.backends.cpu.rms_norm import apply_rms_norm
from tests.support import compute_relative_error

TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2e-2}


def assert_matches_reference(function, reference, inputs):
    """Compare outputs and gradients, running `reference` in fp64."""
    fp64_inputs = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = function(*(x.requires_grad_() for x in inputs)), reference(*fp64_inputs)
    output_gradient = torch.randn_like(actual) + 1
    actual.backward(output_gradient)
    expected.backward(output_gradient.double())
    assert actual.shape == expected.shape and actual.dtype == inputs[0].dtype
    gradients = [(x.grad, y.grad) for x, y in zip(inputs, fp64_inputs, strict=True)]
    for tensor, fp64_tensor in [(actual, expected), *gradients]:
        assert (
            compute_relative_error(tensor.detach(), fp64_tensor.detach()) < TOLERANCES[actual.dtype]
        )


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("batch_shape", [(), (1,), (33,), (3, 67), (1025,)])
def test_linear_kernels_match_pytorch_for_any_row_count(monkeypatch, dtype, batch_shape):
    if not linear.has_onednn(torch.device("cpu"), dtype):
        pytest.skip("oneDNN does not support this dtype on this processor")
    monkeypatch.setattr(linear, "MIN_ONEDNN_MULTIPLICATIONS", 0)
    monkeypatch.setattr(linear, "has_avx512", lambda: True)
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(*shape, dtype=dtype) for shape in [(*batch_shape, 24), (40, 24), (40,)]
    )
    reference = torch.nn.functional.linear
    prepacked = linear.PrepackedLinear(lambda: weight, bias, dtype)
    assert_matches_reference(
        prepacked, lambda x: reference(x, weight.double(), bias.double()), [x.clone()]
    )
    assert_matches_reference(linear.apply_linear, reference, [x, weight, bias])


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_rms_norm_matches_llama(dtype):
    torch.manual_seed(0)
    layer = LlamaRMSNorm(48, eps=0.1).requires_grad_(False)
    weight = layer.weight.uniform_(0.5, 2).to(dtype)
    x = (torch.randn(2, 7, 48) + 1).to(dtype)
    assert_matches_reference(lambda x: apply_rms_norm(x, weight, 0.1), layer, [x])

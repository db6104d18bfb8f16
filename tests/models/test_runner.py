"""Batched forward passes give the losses and gradients of separate sequences."""

import pytest
import torch

from gametape.backends.cpu import attention
from gametape.backends.cpu.backend import CpuBackend
from gametape.models.adapters.handle import CRITIC, POLICY
from gametape.models.loading.architectures import TREE_EXACT
from gametape.models.values.heads import TokenHeads
from tests.models.losses import (
    CONVERSATIONS,
    compute_batched_gradient,
    compute_batched_loss,
    compute_unbatched_loss,
    unfreeze_weights,
)
from tests.support import (
    compute_gradient,
    compute_relative_error,
    create_guide,
    create_model_policy,
)


def assert_batching_is_exact(backbone):
    adapters, weights = backbone.adapters, unfreeze_weights(backbone)
    actual = compute_batched_loss(backbone)
    model = adapters.activate_adapter(adapters.get_handle(POLICY))
    model = getattr(adapters._tuning, "_peft_model", model)  # PEFT adds the virtual tokens
    expected = compute_unbatched_loss(backbone.chat, model)
    assert actual.item() == pytest.approx(expected.item(), rel=1e-5)
    assert (
        compute_relative_error(
            compute_gradient(weights, actual), compute_gradient(weights, expected)
        )
        < 1e-4
    )


@pytest.mark.parametrize(
    ("architecture", "options", "prefix_trees"),
    [
        *((architecture, {}, True) for architecture in sorted(TREE_EXACT)),
        ("mistral", {"sliding_window": 8}, False),
        ("bloom", {}, False),
        ("gptj", {}, False),
        ("gemma2", {"final_logit_softcapping": 2.0}, False),
        ("granite", {"logits_scaling": 4.0}, True),
        ("cohere", {}, False),
        ("t5", {}, False),
        ("t5", {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}, False),
        ("bart", {}, False),
    ],
)
def test_batching_is_exact_for_each_architecture(
    make_backbone, model_directory, monkeypatch, architecture, options, prefix_trees
):
    monkeypatch.setattr(attention, "BLOCK_SIZE", 16)
    backbone = make_backbone(model_directory(architecture, **options))
    assert backbone.runner.layout.prefix_trees == prefix_trees
    assert_batching_is_exact(backbone)


@pytest.mark.parametrize("tuning", ["prefix", "prompt", "full"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gptj", "t5"])
def test_batching_is_exact_for_each_tuning_method(
    make_backbone, model_directory, architecture, tuning
):
    assert_batching_is_exact(make_backbone(model_directory(architecture), tuning=tuning))


def test_batching_is_exact_on_each_backend(make_backbone, backend_name):
    assert_batching_is_exact(make_backbone())


@pytest.mark.parametrize("max_depth", [1024, 0])
@pytest.mark.parametrize("tuning", ["lora", "prefix"])
def test_strip_attention_is_exact_on_deep_trees(make_backbone, monkeypatch, tuning, max_depth):
    monkeypatch.setattr(attention, "STRIP_SIZE", 12)
    monkeypatch.setattr(attention, "MAX_DEPTH_WITHOUT_RECOMPUTATION", max_depth)
    assert_batching_is_exact(make_backbone(tuning=tuning))


@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_chunked_logits_are_exact(make_backbone, monkeypatch, tuning):
    backbone = make_backbone(tuning=tuning)
    monkeypatch.setattr(CpuBackend, "logits_chunk_bytes", 7 * 4 * backbone.config.vocab_size)
    assert_batching_is_exact(backbone)


@pytest.mark.parametrize("quantization", ["nf4", "none"])
@pytest.mark.parametrize("architecture", [*sorted(TREE_EXACT), "bloom", "gemma2", "t5"])
def test_policy_and_critic_train_and_decode_in_bf16(
    make_backbone, model_directory, architecture, quantization
):
    fp32, bf16 = (
        make_backbone(model_directory(architecture), quantization=quantization, precision=precision)
        for precision in ("fp32", "bf16")
    )
    for name in (POLICY, CRITIC):
        gradients = [compute_batched_gradient(backbone, name) for backbone in (fp32, bf16)]
        assert torch.cosine_similarity(*gradients, dim=0) > 0.9
    policy = create_model_policy(
        bf16, create_guide(bf16, TokenHeads(64, 8, 4, 2)), max_new_tokens=3
    )
    prompts = policy.encode_prompts(CONVERSATIONS[:2])
    assert max(len(reply) for reply in policy.generate_tokens(prompts)) == 3


def test_bf16_preserves_the_loss_and_gradient_of_a_token_with_probability_near_1(make_backbone):
    backbone, rows = make_backbone(precision="bf16"), torch.arange(20)
    vocabulary = backbone.runner.get_vocabulary(backbone.adapters.get_handle(POLICY))
    hidden_states = (5 * vocabulary.embeddings[rows]).float().requires_grad_()
    actual = vocabulary.gather_log_probs(hidden_states, rows, rows[:, None])[:, 0]
    logits = vocabulary.compute_logits(hidden_states).detach().double().requires_grad_()
    expected = logits.log_softmax(1)[rows, rows]
    assert expected.max() > -0.002  # this probability rounds to 1 in bf16
    torch.testing.assert_close(actual.double(), expected, rtol=0.05, atol=1e-5)

    [actual_gradients] = torch.autograd.grad(actual.sum(), hidden_states)
    [logit_gradients] = torch.autograd.grad(expected.sum(), logits)
    expected_gradients = logit_gradients @ vocabulary.embeddings.double()
    for actual_row, expected_row in zip(actual_gradients, expected_gradients, strict=True):
        assert (actual_row - expected_row).norm() < 0.05 * expected_row.norm() + 1e-5

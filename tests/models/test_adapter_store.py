"""Creating, unfreezing, saving and loading adapters."""

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from gametape.errors import GametapeError
from gametape.models.adapters.handle import CRITIC, POLICY
from gametape.models.loading.hub import ADAPTER_WEIGHTS
from tests.models.losses import compute_batched_gradient, compute_batched_loss, unfreeze_weights
from tests.support import compute_gradient


@pytest.mark.parametrize(
    ("architecture", "layer_count"),
    [
        *((architecture, 2 * 7) for architecture in ("llama", "mistral", "qwen2", "qwen3")),
        ("gpt2", 2 * 4),
        ("gptj", 2 * 6),
        ("gpt_neox", 2 * 4),
        ("t5", 2 * 6 + 2 * 10),
    ],
)
def test_lora_targets_every_linear_layer_except_the_output_projection(
    make_backbone, model_directory, architecture, layer_count
):
    backbone = make_backbone(model_directory(architecture))
    assert len(list(unfreeze_weights(backbone).parameters())) == 2 * layer_count
    assert type(backbone.adapters.base_model.get_output_embeddings()) is torch.nn.Linear


@pytest.mark.parametrize("tuning", ["lora", "prefix", "prompt", "full"])
def test_running_or_creating_another_adapter_preserves_a_pending_gradient(make_backbone, tuning):
    backbone = make_backbone(tuning=tuning)
    weights = unfreeze_weights(backbone)
    expected, pending_loss = compute_batched_gradient(backbone), compute_batched_loss(backbone)
    backbone.adapters.create_adapter("other", 0)
    compute_batched_loss(backbone, CRITIC)
    assert torch.equal(compute_gradient(weights, pending_loss), expected)


def test_only_the_unfrozen_adapter_requires_gradients(make_backbone):
    backbone = make_backbone()
    model = backbone.adapters.base_model
    with torch.no_grad():
        assert compute_batched_loss(backbone, CRITIC) != compute_batched_loss(backbone, POLICY)
    assert not any(parameter.requires_grad for parameter in model.parameters())
    unfreeze_weights(backbone, CRITIC)
    names = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    assert len(names) == 2 * 14 and all(f".{CRITIC}." in name for name in names)


def test_loading_replaces_an_adapter_and_reproduces_the_saved_outputs(make_backbone, tmp_path):
    backbone = make_backbone()
    adapters = backbone.adapters
    adapters.save_adapter(adapters.get_handle(CRITIC), tmp_path)
    expected = compute_batched_loss(backbone, CRITIC)
    parameter_count = len(list(adapters.base_model.parameters()))
    for _ in range(2):
        adapters.load_adapter(POLICY, tmp_path)
        assert compute_batched_loss(backbone, POLICY) == expected
    assert len(list(adapters.base_model.parameters())) == parameter_count


def test_an_adapter_with_a_missing_tensor_is_rejected(make_backbone, tmp_path):
    adapters = make_backbone().adapters
    adapters.save_adapter(adapters.get_handle(POLICY), tmp_path)
    weights = load_file(tmp_path / ADAPTER_WEIGHTS)
    weights.popitem()
    save_file(weights, tmp_path / ADAPTER_WEIGHTS)
    with pytest.raises(GametapeError, match="tensor names or shapes do not match"):
        adapters.load_adapter(POLICY, tmp_path)


@pytest.mark.parametrize("options", [{"use_dora": True}, {"lora_bias": True}])
@pytest.mark.filterwarnings("ignore:.*lora_bias")
def test_a_lora_variant_is_rejected(make_backbone, tmp_path, options):
    base_model = make_backbone(adapters=False).adapters.base_model
    config = peft.LoraConfig(target_modules=["q_proj"], **options)
    peft.get_peft_model(base_model, config).save_pretrained(tmp_path)
    with pytest.raises(GametapeError, match="only plain LoRA"):
        make_backbone().adapters.load_adapter("other", tmp_path)

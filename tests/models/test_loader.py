"""Locating, quantising and optimising the base model."""

import shutil
from dataclasses import replace

import bitsandbytes
import peft
import pytest
import torch

from gametape.backends.cpu import linear
from gametape.errors import GametapeError
from gametape.models.adapters.handle import POLICY
from gametape.models.backbone import Backbone
from gametape.models.loading import loader
from gametape.models.loading.architectures import TREE_EXACT
from gametape.models.settings import ModelSettings
from tests.models.losses import CONVERSATIONS, compute_batched_gradient, compute_unbatched_loss
from tests.support import compute_gradient, compute_relative_error, create_model_policy


def find_4_bit_layers(backbone):
    layers = backbone.adapters.base_model.named_modules()
    return {name: layer for name, layer in layers if isinstance(layer, bitsandbytes.nn.Linear4bit)}


def test_the_error_for_an_unknown_model_includes_its_name(tmp_path):
    for name in (str(tmp_path), str(tmp_path / "no/such/directory")):
        with pytest.raises(GametapeError, match=rf"model\.name: .*{name}"):
            Backbone(ModelSettings(name=name))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt3"}, "unknown model_type 'gpt3'"),
        ({"model_type": "gpt2", "n_layers": 2}, "gpt2 has no setting 'n_layers'"),
        ({"model_type": "llama", "hidden_size": "wide"}, "hidden_size"),
    ],
)
def test_the_error_for_an_invalid_model_config_names_the_key(config, message):
    with pytest.raises(GametapeError, match=f"model.config: .*{message}"):
        Backbone(ModelSettings(name=None, config=config, tuning="full", quantization="none"))


def test_virtual_tokens_outside_the_sliding_window_are_rejected(make_backbone, model_directory):
    with pytest.raises(GametapeError, match="max_tokens to 48 or less"):
        make_backbone(model_directory("mistral", sliding_window=64), tuning="prefix")


@pytest.mark.parametrize("architecture", [*sorted(TREE_EXACT), "t5"])
@pytest.mark.parametrize(
    ("quantization", "copy_weights"), [("nf4", True), ("nf4", False), ("none", True)]
)
def test_patched_layers_give_the_gradients_of_unpatched_peft(
    make_backbone, model_directory, monkeypatch, tmp_path, architecture, quantization, copy_weights
):
    monkeypatch.setattr(loader, "MAX_WEIGHT_COPY_FRACTION", float(copy_weights))
    monkeypatch.setattr(linear, "MIN_ONEDNN_MULTIPLICATIONS", 0)
    backbone = make_backbone(model_directory(architecture), quantization=quantization)
    create_model_policy(backbone, max_new_tokens=2).reply(CONVERSATIONS[:1])
    backbone.adapters.save_adapter(backbone.adapters.get_handle(POLICY), tmp_path)
    base_model = backbone.loader.load_model()
    reference = peft.PeftModel.from_pretrained(base_model, tmp_path, is_trainable=True).eval()
    actual = compute_batched_gradient(backbone)
    expected = compute_gradient(reference, compute_unbatched_loss(backbone.chat, reference))
    assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("copy_weights", [True, False])
def test_generation_does_not_change_the_gradients_of_a_4_bit_model(
    make_backbone, monkeypatch, precision, copy_weights
):
    monkeypatch.setattr(loader, "MAX_WEIGHT_COPY_FRACTION", float(copy_weights))
    backbone = make_backbone(quantization="nf4", precision=precision)
    layers = find_4_bit_layers(backbone).values()
    assert len(layers) == 14 and all(layer.weight.quant_state.nested for layer in layers)
    expected = compute_batched_gradient(backbone)
    create_model_policy(backbone, max_new_tokens=3).reply(CONVERSATIONS[:1])
    assert torch.equal(compute_batched_gradient(backbone), expected)


def test_4_bit_layers_give_the_gradients_of_their_dequantised_weights(make_backbone):
    quantized, dequantized = make_backbone(quantization="nf4"), make_backbone()
    for name, layer in find_4_bit_layers(quantized).items():
        weight = bitsandbytes.functional.dequantize_4bit(layer.weight, layer.weight.quant_state)
        dequantized.adapters.base_model.get_submodule(name).weight.copy_(weight)
    actual, expected = map(compute_batched_gradient, (quantized, dequantized))
    assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "t5"])
def test_a_cached_4_bit_model_is_identical_and_loads_without_the_original(
    make_backbone, model_directory, tmp_path, monkeypatch, architecture
):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    base_directory = shutil.copytree(model_directory(architecture), tmp_path / "base")
    backbone, tokens = make_backbone(base_directory, quantization="nf4"), torch.arange(9)[None]

    def load_revision(revision):
        settings = backbone.settings.model_copy(update={"revision": revision})
        return replace(backbone.loader, settings=settings).load_model()

    original = load_revision("a")
    shutil.rmtree(base_directory)
    cached = load_revision("a")
    assert torch.equal(original(tokens, labels=tokens).logits, cached(tokens, labels=tokens).logits)
    with pytest.raises(GametapeError, match="cannot load"):
        load_revision("b")

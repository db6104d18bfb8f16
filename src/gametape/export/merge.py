"""Merges a LoRA export and its base into one ordinary model."""

from pathlib import Path
from typing import Any

import peft
import torch
from transformers import GenerationConfig
from transformers.pytorch_utils import Conv1D

from gametape.atomic_write import write_atomically
from gametape.backends.reference import DTYPES
from gametape.backends.selection import select_backend
from gametape.errors import GametapeError
from gametape.export.manifest import ADAPTER
from gametape.export.model_card import CARD, render_merged_card
from gametape.export.verification import check_outputs_match, probe_model, probe_policy
from gametape.models.adapters.handle import POLICY, AdapterHandle
from gametape.models.backbone import Backbone
from gametape.models.loading.architectures import get_model_class
from gametape.models.loading.loader import BaseModelLoader
from gametape.release.loading import Export


@torch.no_grad()
def merge_export(export_directory: Path, output_directory: Path, precision: str = "fp32") -> float:
    """Return the mean difference between the merged model's and the export's log-probabilities."""
    if output_directory.exists():
        raise GametapeError(f"{output_directory} already exists; nothing was merged")
    export, adapter_directory = Export(export_directory), export_directory / ADAPTER
    backbone, dtype = export.backbone, DTYPES[precision]
    if (tuning := backbone.settings.tuning) != "lora":
        raise GametapeError(f"{export_directory}: only LoRA can be merged, not {tuning}")
    policy = backbone.adapters.load_adapter(POLICY, adapter_directory)
    expected, tokens = probe_policy(backbone, policy)

    with write_atomically(output_directory) as temporary_path:
        _merge_weights(backbone, policy).to(dtype).save_pretrained(temporary_path)
        backbone.chat.tokenizer.save_pretrained(temporary_path)
        GenerationConfig.from_pretrained(adapter_directory).save_pretrained(temporary_path)
        card = render_merged_card(export.manifest, adapter_directory, backbone.chat.encoder_decoder)
        (temporary_path / CARD).write_text(card, encoding="utf-8")

        reloaded = get_model_class(backbone.config).from_pretrained(temporary_path)
        return check_outputs_match(
            probe_model(reloaded, backbone, tokens),
            expected,
            reduced_precision={dtype, backbone.dtype} != {torch.float32},
            description=f"{output_directory}: the merged model's log_probs",
        )


def _merge_weights(backbone: Backbone, policy: AdapterHandle) -> Any:
    """Add the adapter to the dequantised weights. Quantising the sum would round it away."""
    settings = backbone.settings.model_copy(update={"quantization": "none", "precision": "fp32"})
    cpu = select_backend(torch.device("cpu"))
    model = BaseModelLoader(settings, backbone.config, cpu).load_model()
    for name, layer in backbone.adapters.activate_adapter(policy).named_modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            source, target = layer.get_base_layer(), model.get_submodule(name)
            weight = peft.utils.integrations.dequantize_module_weight(source).float()
            weight = weight + layer.get_delta_weight(policy.name)
            # Quantisation replaces GPT-2's Conv1D layers, whose weights are transposed.
            transposed = isinstance(target, Conv1D) != isinstance(source, Conv1D)
            target.weight.copy_(weight.T if transposed else weight)
    return model

"""Writes a deployable export, reloads it, and verifies that it reproduces the trained outputs."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoTokenizer

from gametape.errors import GametapeError
from gametape.export.log_samples import load_prompts
from gametape.export.manifest import ADAPTER
from gametape.export.model_card import CARD, render_model_card
from gametape.export.temperature import MIN_P, run_trials, select_trial
from gametape.export.verification import (
    PROBE_FILE,
    check_outputs_match,
    probe_reloaded_policy,
    probe_values,
)
from gametape.formats import PROMPTS_FILE
from gametape.models.adapters.handle import POLICY
from gametape.models.critic import Critic
from gametape.models.generation.config import create_generation_config
from gametape.models.settings import DecodingSettings
from gametape.models.values.guidance import Guide
from gametape.release.loading import Export


def write_export(
    training_output: Path, output_directory: Path, decoding: DecodingSettings = DecodingSettings()
) -> dict[str, float]:
    """Return the reloaded outputs' errors, the temperature and its failure rates, as metrics."""
    if output_directory.exists():
        raise GametapeError(f"{output_directory} already exists; nothing was exported")
    try:
        shutil.copytree(
            training_output,
            output_directory,
            ignore=shutil.ignore_patterns(PROBE_FILE, PROMPTS_FILE),
        )
        export = Export(output_directory)
        export.backbone.chat.tokenizer.save_pretrained(output_directory / ADAPTER)
        errors = _verify_export(export, load_file(training_output / PROBE_FILE))
        return errors | _write_decoding_files(export, decoding, load_prompts(training_output))
    except BaseException:
        shutil.rmtree(output_directory, ignore_errors=True)  # it is unverified
        raise


def _write_decoding_files(
    export: Export, decoding: DecodingSettings, prompts: list[list[int]]
) -> dict[str, float]:
    """Write the generation config, the manifest and the model card, and return the metrics."""
    adapter_directory, backbone = export.directory / ADAPTER, export.backbone
    temperature, min_p, failure_rate = decoding.temperature or 0.0, None, None
    metrics: dict[str, float] = {}
    if decoding.temperature is None and prompts:
        backbone.adapters.load_adapter(POLICY, adapter_directory)
        trials = run_trials(export, decoding, prompts)
        selected = select_trial(trials)
        temperature, min_p, failure_rate = selected.temperature, MIN_P, selected.failure_rate
        metrics = selected.get_metrics()
        metrics |= {f"failure_rate_at_{t.temperature:g}": t.failure_rate for t in trials}

    decoding = decoding.model_copy(update={"temperature": temperature})
    config = create_generation_config(
        backbone, decoding, export.manifest.longest_reply, min_p=min_p
    )
    config.save_pretrained(adapter_directory)
    manifest = export.manifest.model_copy(
        update={"temperature": temperature, "failure_rate": failure_rate}
    )
    manifest.save(export.directory)
    card = render_model_card(manifest, encoder_decoder=backbone.chat.encoder_decoder)
    (adapter_directory / CARD).write_text(card, encoding="utf-8")
    return {"temperature": temperature, **metrics}


@torch.no_grad()
def _verify_export(export: Export, probe: dict[str, Tensor]) -> dict[str, float]:
    backbone, adapter_directory = export.backbone, export.directory / ADAPTER
    tokens = probe["tokens"].to(backbone.device)
    template = AutoTokenizer.from_pretrained(adapter_directory).chat_template
    if template != backbone.chat.tokenizer.chat_template:
        raise GametapeError(
            f"{adapter_directory}: the reloaded chat template differs from the one used in training"
        )

    reduced_precision = bool(probe["rounded"]) or backbone.dtype != torch.float32
    log_probs = probe_reloaded_policy(
        backbone, adapter_directory, probe["log_probs"], tokens, reduced_precision
    )
    values: Critic | Guide | None = export.load_critic() if "values" in probe else None
    if export.manifest.guidance:
        values = export.load_guide()
    outputs = {"log_probs": log_probs, **probe_values(backbone, values, tokens)}

    return {
        f"{name}_error": check_outputs_match(
            output, probe[name], reduced_precision, f"{adapter_directory}: the reloaded {name}"
        )
        for name, output in outputs.items()
    }

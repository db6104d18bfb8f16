"""Renders the model card of an export or of a merged model."""

import json
from pathlib import Path

from gametape.export.manifest import Manifest

CARD = "README.md"
_RESULTS_HEADING, _LIMITS_HEADING = "## Results\n\n", "\n\n## Limits"
_RESULTS_PLACEHOLDER = (
    "This card was written before evaluation. See the project's `outputs/evaluation/`, or the card "
    "of this version in the model registry."
)
_DESCRIPTIONS = {
    "lora": "A LoRA adapter",
    "prefix": "A prefix-tuning adapter",
    "prompt": "A prompt-tuning adapter",
    "full": "A fully tuned model",
}
_MERGED_DESCRIPTION = "A base model, with the LoRA adapter merged into it,"
_NF4_ADAPTER_NOTE = (
    "Its base model was quantised to NF4; on the unquantised weights it is a different policy. For "
    "a server such as vLLM, use `gametape merge`."
)
_NF4_MERGED_NOTE = (
    "The base weights were quantised to NF4 as in training, and are stored dequantised."
)
_NF4_CONFIG_CODE = """\
nf4 = BitsAndBytesConfig(
    load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
)
"""
_LOAD_ADAPTER_CODE = """\
{nf4_config}base = {auto_class}.from_pretrained(
    {name}, revision={revision!r}{nf4_argument}
)
model = PeftModel.from_pretrained(base, directory)"""

_CARD_TEMPLATE = """\
---
{base_model}library_name: {library}
pipeline_tag: text-generation
tags: [{tuning}, offline-rl, gametape, {method}]
---

# {method} policy

{description} trained by gametape's `{method}` method on logged conversations.
{quantization_note}

## Use

{decoding_note}```python
{peft_import}from transformers import {auto_class}, AutoTokenizer, {bnb_import}GenerationConfig

directory = "."  # the directory of this file
{load_model}
tokenizer = AutoTokenizer.from_pretrained(directory)
decoding = GenerationConfig.from_pretrained(directory)

messages = [{{"role": "user", "content": "Hello"}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
output = model.generate(**inputs.to(model.device), generation_config=decoding, tokenizer=tokenizer)
print(tokenizer.decode(output[0, {reply_start} :], skip_special_tokens=True))
```

## Results

{results}

## Limits

- Use the system prompt of the training logs. The policy is untested outside their task.
- It was evaluated with the settings in `generation_config.json`. If they include stop strings, each
  reply was truncated before the first match.
- It can repeat text from the logs that it was trained on.
"""


def render_model_card(
    manifest: Manifest,
    *,
    encoder_decoder: bool,
    merged: bool = False,
    results: str = _RESULTS_PLACEHOLDER,
) -> str:
    model, name = manifest.model, json.dumps(manifest.model.name)
    nf4, standalone = model.quantization == "nf4", merged or model.tuning == "full"
    auto_class = "AutoModelForSeq2SeqLM" if encoder_decoder else "AutoModelForCausalLM"
    nf4_note = _NF4_MERGED_NOTE if merged else _NF4_ADAPTER_NOTE
    load_standalone = f"model = {auto_class}.from_pretrained(directory)"
    load_adapter = _LOAD_ADAPTER_CODE.format(
        auto_class=auto_class,
        name=name,
        revision=model.revision,
        nf4_config=_NF4_CONFIG_CODE if nf4 else "",
        nf4_argument=", quantization_config=nf4" if nf4 else "",
    )
    return _CARD_TEMPLATE.format(
        base_model="" if model.config else f"base_model: {name}\n",
        library="transformers" if standalone else "peft",
        tuning=model.tuning,
        method=manifest.method,
        description=_MERGED_DESCRIPTION if merged else _DESCRIPTIONS[model.tuning],
        quantization_note=nf4_note if nf4 else "The weights are not quantised.",
        results=results,
        decoding_note=f"{note}\n\n" if (note := describe_decoding(manifest)) else "",
        peft_import="" if standalone else "from peft import PeftModel\n",
        bnb_import="BitsAndBytesConfig, " if nf4 and not standalone else "",
        auto_class=auto_class,
        load_model=load_standalone if standalone else load_adapter,
        reply_start="1" if encoder_decoder else 'inputs["input_ids"].shape[1]',
    )


def describe_decoding(manifest: Manifest) -> str:
    """Return an empty string for an export that predates `manifest.temperature`."""
    if manifest.temperature is None:
        return ""
    text = f"The temperature is {manifest.temperature:g}"
    text += "." if manifest.temperature else " (greedy)."
    if manifest.failure_rate is not None:
        text += (
            f" It was selected on logged prompts, where {manifest.failure_rate:.1%} of the replies "
            "looped or reached the length limit."
        )
    return text


def render_merged_card(manifest: Manifest, adapter_directory: Path, encoder_decoder: bool) -> str:
    _, results, _ = _split_card(adapter_directory)
    return render_model_card(
        manifest, encoder_decoder=encoder_decoder, merged=True, results=results
    )


def insert_results(adapter_directory: Path, results: str) -> None:
    before, _, after = _split_card(adapter_directory)
    (adapter_directory / CARD).write_text(before + results + after, encoding="utf-8")


def _split_card(adapter_directory: Path) -> tuple[str, str, str]:
    """Return the text before the results, the results, and the text after them."""
    card = (adapter_directory / CARD).read_text(encoding="utf-8")
    before, _, rest = card.partition(_RESULTS_HEADING)
    results, _, after = rest.partition(_LIMITS_HEADING)
    return before + _RESULTS_HEADING, results, _LIMITS_HEADING + after

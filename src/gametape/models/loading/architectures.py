"""What differs between model architectures."""

import inspect
from typing import Any

from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from gametape.errors import GametapeError

# Architectures that are tested to give the gradients of separate sequences under a tree mask.
# ALiBi and recurrent layers cannot apply such a mask.
TREE_EXACT = frozenset(
    {"gpt2", "gpt_neox", "granite", "llama", "mistral", "phi3", "qwen2", "qwen3"}
)


def get_model_class(config: Any) -> Any:
    return AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM


def get_decoder(model: Any) -> Any:
    """Return the decoder without the vocabulary projection."""
    return model.get_decoder() if model.config.is_encoder_decoder else model.base_model


def get_cache_argument(decoder: Any) -> str:
    """Return the name of the KV cache parameter, which differs within transformers 5."""
    parameters = inspect.signature(decoder.forward).parameters
    for name in ("cache", "past_key_values"):
        if name in parameters:
            return name
    raise GametapeError(f"model: {decoder.config.model_type} has no KV cache, which decoding needs")


def has_full_attention(config: Any, token_count: int) -> bool:
    """Return whether the sliding window, if any, covers `token_count` tokens."""
    return (getattr(config, "sliding_window", None) or token_count) >= token_count


def supports_prefix_trees(config: Any, max_tokens: int) -> bool:
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    return (
        config.model_type in TREE_EXACT
        # A custom mask silently replaces the sliding window.
        and has_full_attention(config, max_tokens)
        # LongRoPE's frequencies depend on the largest position in the batch.
        and rope_type != "longrope"
    )

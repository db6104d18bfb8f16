"""Converts decoding settings to a `GenerationConfig`, used by gametape and `transformers`."""

import math
from typing import Any

from transformers import GenerationConfig

from gametape.models.backbone import Backbone
from gametape.models.settings import DecodingSettings

# The default `max_new_tokens` is this multiple of the longest logged reply.
REPLY_MARGIN = 1.25


def create_generation_config(
    backbone: Backbone,
    decoding: DecodingSettings,
    longest_reply: int | None = None,
    *,
    min_p: float | None = None,
) -> Any:
    """`longest_reply` is the logs' maximum reply length, in tokens.

    A null `decoding.temperature` is greedy here; only an export selects one. `min_p` applies to
    sampling.
    """
    chat, config = backbone.chat, backbone.config
    default_limit = (
        math.ceil(REPLY_MARGIN * longest_reply) if longest_reply else chat.max_tokens // 4
    )
    # Disabled filters are set too, because an unset one would be inherited from the base model.
    sampling = {"temperature": decoding.temperature, "top_k": decoding.top_k or 0, "top_p": 1.0}
    suppressed_tokens = None
    if decoding.allowed_tokens:
        allowed = {token for text in decoding.allowed_tokens for token in chat.encode(text)}
        all_tokens = range(config.get_text_config().vocab_size)
        suppressed_tokens = sorted(set(all_tokens) - allowed - set(chat.stop_tokens))
    return GenerationConfig(
        max_new_tokens=decoding.max_new_tokens or default_limit,
        eos_token_id=chat.stop_tokens,
        pad_token_id=chat.end_token,
        decoder_start_token_id=config.decoder_start_token_id if chat.encoder_decoder else None,
        stop_strings=decoding.stop or None,
        suppress_tokens=suppressed_tokens,
        repetition_penalty=1.0,
        do_sample=bool(decoding.temperature),
        **(sampling | {"min_p": min_p} if decoding.temperature else {}),
    )

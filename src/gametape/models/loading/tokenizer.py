"""Loads the base model's tokenizer, chat template and config, without its weights."""

from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

from gametape.errors import GametapeError
from gametape.models.loading.hub import create_load_error
from gametape.models.settings import ModelSettings
from gametape.tokens.chat import ChatFormat
from gametape.tokens.templates import BYTE_TEMPLATE


def load_chat_format(settings: ModelSettings) -> tuple[ChatFormat, Any]:
    """Return the chat format and the `transformers` config of the model."""
    options = {"revision": settings.revision, "trust_remote_code": False}
    try:
        config: Any = settings.name and AutoConfig.from_pretrained(settings.name, **options)
        tokenizer = (
            AutoTokenizer.from_pretrained(settings.name, **options)
            if config
            else create_byte_tokenizer()
        )
    except (OSError, ValueError) as error:
        raise create_load_error("model.name", settings.name, "a tokenizer", error) from error
    tokenizer.clean_up_tokenization_spaces = False  # it would rewrite "a , b" in a reply
    if settings.config is not None:
        config = _create_model_config(settings.config, tokenizer)
    max_tokens = settings.max_tokens
    if context_length := getattr(config.get_text_config(), "max_position_embeddings", None):
        max_tokens = min(max_tokens, context_length - settings.virtual_token_count)
    return ChatFormat(tokenizer, max_tokens, encoder_decoder=config.is_encoder_decoder), config


def create_byte_tokenizer() -> Any:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|reply|>", "<|end|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=BYTE_TEMPLATE
    )


def _create_model_config(values: dict[str, Any], tokenizer: Any) -> Any:
    """Return the config of a randomly initialised model, from the `values` of `model.config`."""
    try:
        defaults = AutoConfig.for_model(values["model_type"])
    except ValueError as error:
        raise GametapeError(f"model.config: unknown model_type '{values['model_type']}'") from error
    # `transformers` would accept a misspelt key, and build the model at its large default size.
    if unknown_keys := [key for key in values if not hasattr(defaults, key)]:
        raise GametapeError(
            f"model.config: {defaults.model_type} has no setting '{unknown_keys[0]}'"
        )
    eos_id = tokenizer.eos_token_id
    overrides = {"vocab_size": len(tokenizer), "bos_token_id": eos_id, "eos_token_id": eos_id}
    overrides["pad_token_id"] = eos_id if defaults.is_encoder_decoder else None
    if defaults.is_encoder_decoder:
        overrides["decoder_start_token_id"] = eos_id
    try:
        return AutoConfig.for_model(**values | overrides)
    except Exception as error:  # the exception type depends on the architecture
        raise GametapeError(f"model.config: {error}") from error

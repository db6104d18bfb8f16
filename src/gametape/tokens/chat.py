"""Encodes conversations as the tokens that a model receives at inference."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gametape.episode import Conversation, Message
from gametape.errors import GametapeError
from gametape.memo import memoize_by_text
from gametape.tokens.reply_parsing import MARKERS, ParsedReply, parse_reply_text
from gametape.tokens.segments import SegmentEncoder
from gametape.tokens.templates import (
    ENCODER_TEMPLATE,
    PLAIN_TEMPLATE,
    Template,
    ensure_first_message,
    inline_tool_calls,
)

# The last token of an encoder-decoder model's prompt. The tokens before it are the encoder input.
DECODER_START = -1
# A long prompt drops this many old messages at a time, so that nearby turns still share a prefix.
WINDOW_STRIDE = 8
_PROBE_TEXT = "\N{SNOWMAN}probe\N{SNOWMAN}"


@dataclass(frozen=True)
class Prompt:
    conversation: Conversation
    text: str
    """The full rendered conversation, even if `tokens` is truncated."""
    tokens: list[int]
    shortened: bool


class ChatFormat:
    """A tokenizer, its chat template, and the limit on the total length of a prompt and reply."""

    def __init__(self, tokenizer: Any, max_tokens: int, *, encoder_decoder: bool = False) -> None:
        self.template = Template(tokenizer, ENCODER_TEMPLATE if encoder_decoder else PLAIN_TEMPLATE)
        self.tokenizer, self.max_tokens = tokenizer, max_tokens
        self.encoder_decoder = encoder_decoder
        # Independent of the reply's length, which is unknown when inference truncates the prompt.
        self._max_prompt_tokens = max_tokens - max_tokens // 4
        probe = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _PROBE_TEXT}]
        exchange = self.template.render_messages(probe, prompt=False)
        self.encode = SegmentEncoder(tokenizer, {*tokenizer.encode(exchange)})
        # Logs often repeat replies.
        self._encode_reply_text = memoize_by_text(self.encode.encode_uncached)
        self.end_token = self._find_end_token(reply_suffix=exchange.rpartition(_PROBE_TEXT)[2])
        self._end_text: str = tokenizer.decode([self.end_token])

    @property
    def stop_tokens(self) -> list[int]:
        return sorted({self.end_token, self.tokenizer.eos_token_id} - {None})

    def encode_prompt(self, conversation: Conversation) -> Prompt:
        """Return the generation prompt, truncated if it is too long."""
        text = self.template.render_messages(conversation.messages, conversation.tools, prompt=True)
        tokens = self.encode(text)
        if shortened := len(tokens) > self._max_prompt_tokens:
            tokens = self._truncate_prompt(conversation, tokens)
        tokens = tokens + [DECODER_START] * self.encoder_decoder
        return Prompt(conversation, text, tokens, shortened)

    def encode_reply(self, prompt: Prompt, message: Message) -> list[int]:
        """Return the tokens that generate `message` after `prompt`, including the end token."""
        messages = [*ensure_first_message(prompt.conversation.messages), message]
        full_text = self.template.render_messages(messages, prompt.conversation.tools, prompt=False)
        if full_text.startswith(prompt.text):
            suffix = full_text[len(prompt.text) :]
            text = suffix.rpartition(self._end_text)[0] if self._end_text in suffix else suffix
        else:  # the template renders the prompt differently once a reply follows it
            text = inline_tool_calls(message)["content"]
        # An end token that the reply quotes is encoded as ordinary text.
        quotes_end = self._end_text in message["content"]
        return [*self._encode_reply_text(text, split_special_tokens=quotes_end), self.end_token]

    def decode_tokens(self, token_ids: Sequence[int]) -> str:
        return self.tokenizer.decode(token_ids, skip_special_tokens=True)

    def parse_reply(
        self, token_ids: Sequence[int], stop_strings: Sequence[str] = ()
    ) -> tuple[str, ParsedReply]:
        """Return the text before the first stop string, and its parts."""
        text = self.decode_tokens(token_ids)
        stop_indices = {stop: text.index(stop) for stop in stop_strings if stop in text}
        stop = min(stop_indices, key=stop_indices.__getitem__, default=None)
        # Some models mark tool calls and reasoning with special tokens, so those are kept.
        marked_text = self.tokenizer.decode(
            [token for token in token_ids if token not in self._unmarked_special_tokens]
        )
        if stop is not None:
            text, marked_text = text.partition(stop)[0], marked_text.partition(stop)[0]
        return text, parse_reply_text(marked_text)

    @cached_property
    def _unmarked_special_tokens(self) -> set[int]:
        """The special tokens that delimit neither reasoning nor tool calls."""
        added_tokens = self.tokenizer.added_tokens_decoder.items()
        return {i for i, token in added_tokens if token.special and token.content not in MARKERS}

    def _find_end_token(self, reply_suffix: str) -> int:
        """Return the first special token that the template puts after a reply, or else EOS."""
        added_tokens = self.tokenizer.added_tokens_decoder
        special_tokens = (
            token
            for token in self.encode(reply_suffix)
            if token in added_tokens and added_tokens[token].content.strip()
        )
        end_token = next(special_tokens, self.tokenizer.eos_token_id)
        if end_token is None:
            raise GametapeError(
                "model.name: the tokenizer has no EOS token, and its chat template ends a reply "
                "with no special token"
            )
        return end_token

    def _truncate_prompt(self, conversation: Conversation, full_tokens: list[int]) -> list[int]:
        """Drop the oldest messages after the first user message, then tokens from the middle."""
        messages, limit = conversation.messages, self._max_prompt_tokens
        roles = [message["role"] for message in messages]
        # The system prompt and the first user message define the task.
        prefix_length = roles.index("user") + 1 if "user" in roles else 1
        # Resuming at an assistant message keeps roles alternating and results with their calls.
        starts = [i for i in range(prefix_length + 1, len(messages)) if roles[i] == "assistant"]
        turn_stride = WINDOW_STRIDE // 2
        starts = sorted({*starts[turn_stride - 1 :: turn_stride], *starts[-turn_stride:]})

        def encode_window(start: int) -> list[int]:
            window = [*messages[:prefix_length], *messages[start:]]
            text = self.template.render_messages(window, conversation.tools, prompt=True)
            return self.encode(text)

        index = bisect_left(starts, True, key=lambda start: len(encode_window(start)) <= limit)
        if index < len(starts):
            return encode_window(starts[index])
        tokens = encode_window(starts[-1]) if starts else full_tokens
        half_length = limit // 2
        return tokens[:half_length] + tokens[-half_length:]

"""A policy that replies to conversations with an adapter."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gametape.episode import Conversation
from gametape.models.adapters.handle import POLICY, AdapterHandle
from gametape.models.backbone import Backbone
from gametape.models.generation.decoder import BatchDecoder, Generation, TokenMask, Tokens
from gametape.models.generation.loops import DEFAULT_MAX_REPETITIONS, count_repetitions
from gametape.models.values.guidance import Guide
from gametape.reply import Reply


class ModelPolicy:
    def __init__(
        self,
        backbone: Backbone,
        config: Any,
        *,
        adapter: AdapterHandle | None = None,
        guide: Guide | None = None,
        mask: TokenMask | None = None,
        seed: int = 0,
        max_repetitions: int = DEFAULT_MAX_REPETITIONS,
    ) -> None:
        """`config` is a `GenerationConfig`. `adapter` defaults to the current policy adapter.

        With a `guide`, its proposal adapter is used instead. A reply in which an n-gram occurs
        more than `max_repetitions` times is counted as looping.
        """
        self.backbone, self.config = backbone, config
        if guide:
            adapter = guide.proposal_adapter
        self.adapter = adapter or backbone.adapters.get_handle(POLICY)
        self.truncation_counts = Counter(shortened_prompts=0, cut_replies=0, looping_replies=0)
        """The numbers of truncated prompts, truncated replies and looping replies."""
        self._max_repetitions = max_repetitions
        self._decoder = BatchDecoder(backbone, config, guide, mask, seed)

    def reply(self, conversations: Sequence[Conversation]) -> list[str]:
        return [reply.text for reply in self.generate_replies(conversations)]

    def generate_replies(
        self,
        conversations: Sequence[Conversation],
        *,
        include_log_probs: bool = False,
        adapters: Sequence[AdapterHandle] | None = None,
    ) -> list[Reply]:
        """`adapters` gives each conversation its own adapter; they share one batch."""
        prompts = self.encode_prompts(conversations)
        return self.build_replies(self.decode_prompts(prompts, include_log_probs, adapters))

    def generate_tokens(self, prompts: Sequence[Tokens]) -> list[list[int]]:
        """Return the reply to each prompt, including the token that ended it."""
        return [list(generation.reply) for generation in self.decode_prompts(prompts)]

    def encode_prompts(self, conversations: Sequence[Conversation]) -> list[list[int]]:
        keys = list(map(repr, conversations))  # games repeat a few states thousands of times
        distinct = dict(zip(keys, conversations, strict=True))
        prompts = {key: self.backbone.chat.encode_prompt(value) for key, value in distinct.items()}
        self.truncation_counts["shortened_prompts"] += sum(prompts[key].shortened for key in keys)
        return [prompts[key].tokens for key in keys]

    def decode_prompts(
        self,
        prompts: Sequence[Tokens],
        include_log_probs: bool = False,
        adapters: Sequence[AdapterHandle] | None = None,
    ) -> list[Generation]:
        adapters = adapters or [self.adapter] * len(prompts)
        return self._decoder.decode_prompts(prompts, adapters, include_log_probs)

    def build_replies(self, generations: Sequence[Generation]) -> list[Reply]:
        distinct = {id(generation): generation for generation in generations}
        replies_by_id = {key: self._build_reply(value) for key, value in distinct.items()}
        replies = [replies_by_id[id(generation)] for generation in generations]
        self.truncation_counts["cut_replies"] += sum(r.stop_reason == "length" for r in replies)
        looping_ids = {key for key, value in distinct.items() if self.is_looping(value.reply)}
        self.truncation_counts["looping_replies"] += sum(id(g) in looping_ids for g in generations)
        return replies

    def is_looping(self, reply: Tokens) -> bool:
        return count_repetitions(reply) > self._max_repetitions

    def has_ended(self, reply: Tokens) -> bool:
        """Return whether `reply` ended before its length limit."""
        return self._decoder.find_stop_reason(reply) is not None

    def _build_reply(self, generation: Generation) -> Reply:
        stop_reason = self._decoder.find_stop_reason(generation.reply) or "length"
        tokens = generation.reply[:-1] if stop_reason == "end_token" else generation.reply
        text, parsed = self.backbone.chat.parse_reply(tokens, self.config.stop_strings or ())
        return Reply(
            text=text,
            content=parsed.content,
            stop_reason=stop_reason,
            token_ids=generation.reply,
            prompt_token_count=len(generation.prompt),
            tool_calls=parsed.tool_calls,
            reasoning=parsed.reasoning,
            log_probs=generation.log_probs or None,
        )

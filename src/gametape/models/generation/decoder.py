"""Batched token generation on a KV cache, optionally guided by token values."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gametape.errors import GametapeError
from gametape.models.adapters.handle import AdapterHandle
from gametape.models.backbone import Backbone
from gametape.models.generation.decode_state import DecodeState
from gametape.models.values.guidance import Guide
from gametape.reply import StopReason

# A batch's KV cache holds this multiple of `model.micro_batch_tokens`, because decoding stores no
# activations.
CACHE_FACTOR = 16

Tokens = Sequence[int]
TokenMask = Callable[[Sequence[Tokens]], Tensor]
"""Maps each row's prompt and partial reply to its allowed next tokens: [rows, vocabulary]."""


class Generation(NamedTuple):
    """A row of the batch, shared by the requests with the same adapter, prompt and reply."""

    adapter: AdapterHandle
    prompt: Tokens
    request_indices: list[int]
    reply: Tokens = ()
    log_probs: Sequence[float] = ()

    def append_token(
        self, token: int, indices: list[int], log_probs: Sequence[float]
    ) -> "Generation":
        reply = (*self.reply, token)
        return Generation(self.adapter, self.prompt, indices, reply, (*self.log_probs, *log_probs))


class BatchDecoder:
    def __init__(
        self,
        backbone: Backbone,
        config: Any,
        guide: Guide | None,
        mask: TokenMask | None,
        seed: int,
    ) -> None:
        self._backbone, self._config, self._guide, self._mask = backbone, config, guide, mask
        self._stop_tokens = set(backbone.chat.stop_tokens)
        self._suppressed_tokens = torch.tensor(config.suppress_tokens or [], dtype=torch.long)
        self._generator = torch.Generator(backbone.device).manual_seed(seed)

    def decode_prompts(
        self, prompts: Sequence[Tokens], adapters: Sequence[AdapterHandle], include_log_probs: bool
    ) -> list[Generation]:
        """Return the finished generation of each prompt under its adapter."""
        requests = defaultdict(list)
        for index, (adapter, prompt) in enumerate(zip(adapters, prompts, strict=True)):
            requests[adapter, tuple(prompt)].append(index)
        rows = [Generation(*key, indices) for key, indices in requests.items()]
        # Sorting maximises shared prefixes in a tree layout, and otherwise minimises padding.
        if self._backbone.runner.layout.prefix_trees:
            pending = sorted(rows, key=lambda row: (row.adapter.name, row.prompt))
        else:
            pending = sorted(rows, key=lambda row: len(row.prompt))
        finished: dict[int, Generation] = {}
        while pending:
            for row in self._decode_batch(pending, include_log_probs):
                finished |= dict.fromkeys(row.request_indices, row)
        return [finished[index] for index in range(len(prompts))]

    def find_stop_reason(self, reply: Tokens) -> StopReason | None:
        """Return None if `reply` has neither an end token nor a stop string."""
        if reply[-1] in self._stop_tokens:
            return "end_token"
        if stop_strings := self._config.stop_strings:
            text = self._backbone.chat.decode_tokens(reply)
            return "stop_string" if any(stop in text for stop in stop_strings) else None
        return None

    @torch.inference_mode()
    def _decode_batch(self, pending: list[Generation], include_log_probs: bool) -> list[Generation]:
        """Finish a batch from the end of `pending`. Branches that exceed the cache are requeued."""
        rows, capacity = self._pop_batch(pending)
        states, finished = self._prefill_states(rows, capacity), []
        while True:
            branches = self._extend_rows(
                rows, states[0].hidden_state, states[-1].hidden_state, include_log_probs
            )
            rows, parents = list[Generation](), []
            for parent, row in branches:
                if self._count_remaining_tokens(row) <= 0 or self.find_stop_reason(row.reply):
                    finished.append(row)
                elif len(rows) < capacity:
                    rows.append(row)
                    parents.append(parent)
                else:
                    pending.append(row)
            if not rows:
                return finished
            for state in states:
                state.append_tokens(parents, [row.reply[-1] for row in rows])

    def _pop_batch(self, pending: list[Generation]) -> tuple[list[Generation], int]:
        """Return as many rows as fit the cache, and the row count that they may branch into."""
        backbone, rows, capacity = self._backbone, list[Generation](), math.inf
        while pending:
            length = len(pending[-1].prompt) + self._config.max_new_tokens
            length = min(length, backbone.chat.max_tokens)
            max_rows = max(1, CACHE_FACTOR * backbone.runner.layout.max_tokens // length)
            if min(capacity, max_rows) <= len(rows):
                break
            rows.append(pending.pop())
            capacity = min(capacity, max_rows)
        request_count = sum(len(row.request_indices) for row in rows)
        return rows, int(min(capacity, request_count if self._config.do_sample else len(rows)))

    def _prefill_states(self, rows: list[Generation], capacity: int) -> list[DecodeState]:
        """Return the policy's state, followed by the critic's if it is a separate adapter."""
        prompts = [[*row.prompt, *row.reply] for row in rows]
        adapter_lists = [[row.adapter for row in rows]]
        if self._guide and not self._guide.shared_trunk:
            adapter_lists.append([self._guide.critic_adapter] * len(rows))
        max_new_tokens = max(map(self._count_remaining_tokens, rows))
        return [
            DecodeState(self._backbone, adapters, prompts, capacity, max_new_tokens)
            for adapters in adapter_lists
        ]

    def _count_remaining_tokens(self, row: Generation) -> int:
        limit = min(self._config.max_new_tokens, self._backbone.chat.max_tokens - len(row.prompt))
        return limit - len(row.reply)

    def _extend_rows(
        self, rows: list[Generation], state: Tensor, critic_state: Tensor, include_log_probs: bool
    ) -> list[tuple[int, Generation]]:
        """Return (parent index, extended row) for each distinct token that a row draws."""
        runner = self._backbone.runner
        logits = self._mask_logits(
            rows, runner.get_vocabulary(rows[0].adapter).compute_logits(state)
        )
        candidates = None
        if self._guide:
            top_logits, candidates = logits.topk(min(self._guide.settings.top_k, logits.shape[1]))
            embeddings = runner.get_vocabulary(self._guide.critic_adapter).embeddings
            logits = self._guide.compute_log_probs(
                top_logits.float(), candidates, critic_state, embeddings
            )
        distribution = logits.float().log_softmax(1) if include_log_probs else None
        draw_count = max(len(row.request_indices) for row in rows) if self._config.do_sample else 1
        drawn = self._sample_indices(logits, draw_count)
        tokens = (drawn if candidates is None else candidates.gather(1, drawn)).cpu().numpy()
        log_probs = None if distribution is None else distribution.gather(1, drawn).tolist()

        branches = []
        for parent, (row, row_tokens) in enumerate(zip(rows, tokens, strict=True)):
            draws = row_tokens[: min(draw_count, len(row.request_indices))].tolist()
            requests: dict[int, list[int]] = {draws[0]: row.request_indices}
            if len(draws) > 1:
                requests = defaultdict(list)
                for index, token in zip(row.request_indices, draws, strict=True):
                    requests[token].append(index)
            for token, indices in requests.items():
                log_prob = [log_probs[parent][draws.index(token)]] if log_probs else ()
                branches.append((parent, row.append_token(token, indices, log_prob)))
        return branches

    def _mask_logits(self, rows: list[Generation], logits: Tensor) -> Tensor:
        logits[:, self._suppressed_tokens] = -torch.inf
        if self._mask:
            allowed = self._mask([[*row.prompt, *row.reply] for row in rows])
            logits.masked_fill_(~allowed.to(logits.device), -torch.inf)
            if logits.amax(1).isinf().any():
                raise GametapeError("`mask` allows no token after some prefix")
        return logits

    def _sample_indices(self, logits: Tensor, draw_count: int) -> Tensor:
        """Return at least `draw_count` column indices per row. May overwrite `logits`."""
        config = self._config
        if not config.do_sample:
            return logits.argmax(1, keepdim=True)
        logits = logits.float()
        weights = logits.sub_(logits.amax(1, keepdim=True)).div_(config.temperature).exp_()
        if config.top_k and config.top_k < weights.shape[1]:
            weights.masked_fill_(weights < weights.topk(config.top_k).values[:, -1:], 0)
        if config.min_p:
            weights.masked_fill_(weights < config.min_p, 0)
        # For a single draw, PyTorch generates a random number per token, at 20 times the cost.
        return torch.multinomial(
            weights, max(draw_count, 2), replacement=True, generator=self._generator
        )

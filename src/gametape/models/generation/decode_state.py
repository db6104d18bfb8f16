"""The state of incremental decoding: a prefill of the prompts, then one token per step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gametape.arrays import Ints
from gametape.models.adapters.handle import AdapterHandle
from gametape.models.backbone import Backbone
from gametape.models.generation.kv_cache import prefill_prompts
from gametape.models.runner import EncoderOutput
from gametape.tokens.chat import DECODER_START
from gametape.tokens.layout import Padded


class DecodeState:
    hidden_state: Tensor
    """The last hidden state of each row."""

    def __init__(
        self,
        backbone: Backbone,
        adapters: Sequence[AdapterHandle],
        prompts: Sequence[Sequence[int]],
        max_rows: int,
        max_new_tokens: int,
    ) -> None:
        """Prefill each prompt under its adapter. The two limits determine the cache capacity."""
        self._backbone, self._adapters = backbone, adapters
        self._cache_indices: Ints = np.arange(len(prompts))
        """The index of each row in the cache."""
        self._cache: Any = None
        self._encoder_output = None
        if backbone.chat.encoder_decoder:
            splits = [(prompt, prompt.index(DECODER_START)) for prompt in prompts]
            sources = Padded.from_sequences([prompt[:index] for prompt, index in splits])
            with backbone.adapters.route_rows(adapters):
                self._encoder_output = backbone.runner.run_encoder(adapters[0], sources)
            prompts = [prompt[index:] for prompt, index in splits]
        padded = Padded.from_sequences(prompts, left=True)
        self._mask = padded.mask.to(backbone.device)
        if backbone.runner.layout.prefix_trees and not backbone.settings.virtual_token_count:
            self.hidden_state, self._cache = prefill_prompts(
                backbone, adapters, prompts, max_rows, max_new_tokens
            )
        else:
            self._run_decoder(padded.tokens)

    def append_tokens(self, parents: Sequence[int], tokens: Sequence[int]) -> None:
        """Make row i the current row `parents[i]` followed by `tokens[i]`. Parents may repeat."""
        parent_indices = self._cache_indices[list(parents)]
        self._cache_indices = _assign_cache_indices(parent_indices)
        order = np.argsort(self._cache_indices)
        if not np.array_equal(sources := parent_indices[order], np.arange(len(self._mask))):
            indices = torch.from_numpy(sources).to(self._backbone.device)
            self._cache.reorder_cache(indices)
            self._mask, self._adapters = self._mask[indices], [self._adapters[i] for i in sources]
            if output := self._encoder_output:
                self._encoder_output = EncoderOutput(
                    output.hidden_states[indices], output.mask[indices]
                )
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        self._run_decoder(torch.tensor(tokens)[order, None])

    def _run_decoder(self, tokens: Tensor) -> None:
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        with self._backbone.adapters.route_rows(self._adapters):
            hidden_states, self._cache = self._backbone.runner.run_decoder(
                self._adapters[0],
                tokens,
                positions,
                self._backbone.runner.build_padding_inputs(self._mask, self._encoder_output),
                self._encoder_output,
                cache=self._cache,
                use_cache=True,
            )
        self.hidden_state = hidden_states[self._cache_indices, -1]


def _assign_cache_indices(parent_indices: Ints) -> Ints:
    """Return a permutation of the row indices that equals `parent_indices` wherever possible.

    Each difference costs a copy of a cache row.
    """
    row_count = len(parent_indices)
    in_range, owners = np.flatnonzero(parent_indices < row_count), np.full(row_count, -1)
    owners[parent_indices[in_range]] = in_range  # one child of each parent inherits its index
    is_moved = np.ones(row_count, bool)
    is_moved[owners[owners >= 0]] = False
    cache_indices = parent_indices.copy()
    cache_indices[is_moved] = np.flatnonzero(owners < 0)
    return cache_indices

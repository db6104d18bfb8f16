"""Builds the KV cache of a batch of prompts, computing each shared prefix once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import Cache, DynamicCache
from transformers.cache_utils import DynamicLayer

from gametape.models.adapters.handle import AdapterHandle
from gametape.models.backbone import Backbone
from gametape.tokens.layout import Padded
from gametape.tokens.tree import PrefixTree


def prefill_prompts(
    backbone: Backbone,
    adapters: Sequence[AdapterHandle],
    prompts: Sequence[Sequence[int]],
    max_rows: int,
    max_new_tokens: int,
) -> tuple[Tensor, Cache]:
    """Return the last hidden state of each prompt, and the left-padded KV cache."""
    runner, prompt_length = backbone.runner, max(map(len, prompts))
    tree, last_nodes = PrefixTree.from_sequences(prompts)
    last_states = torch.empty(len(prompts), backbone.width, device=backbone.device)
    layers: list[_PreallocatedLayer] = []
    for adapter in dict.fromkeys(adapters):
        adapter_rows = np.flatnonzero([handle == adapter for handle in adapters])
        for batch_indices in runner.layout.split_batches(tree, last_nodes[adapter_rows]):
            rows, tree_cache = adapter_rows[batch_indices], DynamicCache()
            nodes, lengths = tree.get_paths(last_nodes[rows])
            hidden_states, indices = runner.run_tree(adapter, tree, nodes, tree_cache)
            path_indices = np.split(indices.cpu().numpy(), np.cumsum(lengths)[:-1])
            indices = Padded.from_sequences(path_indices, left=True).tokens.to(backbone.device)
            last_states[rows] = hidden_states[indices[:, -1]].float()
            layers = layers or [
                _PreallocatedLayer(
                    layer.keys,
                    backbone.dtype,
                    len(prompts),
                    prompt_length,
                    max_rows,
                    max_new_tokens,
                )
                for layer in tree_cache.layers
            ]
            for layer, tree_layer in zip(layers, tree_cache.layers, strict=True):
                layer.write_prompts(torch.from_numpy(rows), tree_layer, indices)
    return last_states, Cache(layers=layers)


class _PreallocatedLayer(DynamicLayer):
    """A cache layer in which appending a token or dropping a row does not copy the other rows."""

    def __init__(
        self,
        sample_keys: Tensor,
        dtype: torch.dtype,
        row_count: int,
        length: int,
        max_rows: int,
        max_new_tokens: int,
    ) -> None:
        super().__init__()
        _, head_count, _, head_size = sample_keys.shape
        shape = (2, max_rows, head_count, length + max_new_tokens, head_size)  # keys and values
        self._buffer, self._length = sample_keys.new_empty(shape, dtype=dtype), length
        self._buffer[:, :row_count, :, :length] = 0  # masking does not remove a NaN in the padding
        self.is_initialized = True

    def write_prompts(self, rows: Tensor, tree_layer: Any, indices: Tensor) -> None:
        """Copy the positions `indices[i]` of the single-row `tree_layer` to row `rows[i]`."""
        for target, source in zip(self._buffer, (tree_layer.keys, tree_layer.values), strict=True):
            gathered = source[0].transpose(0, 1).to(target.dtype)[indices].transpose(1, 2)
            target[rows, :, self._length - indices.shape[1] : self._length] = gathered

    def get_seq_length(self) -> int:
        return self._length

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, self._length = self._length, self._length + keys.shape[2]
        self.keys, self.values = self._buffer[:, : len(keys), :, : self._length]
        self.keys[:, :, start:], self.values[:, :, start:] = keys, values
        return self.keys, self.values

    def reorder_cache(self, sources: Tensor) -> None:
        [moved_rows] = torch.where(sources != torch.arange(len(sources), device=sources.device))
        filled = self._buffer[:, :, :, : self._length]
        filled[:, moved_rows] = filled[:, sources[moved_rows]]

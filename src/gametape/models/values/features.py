"""Hidden states indexed by tree node, either computed on demand or cached."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gametape import distributed
from gametape.arrays import Ints, sort_unique
from gametape.errors import translate_out_of_memory
from gametape.models.adapters.handle import AdapterHandle
from gametape.models.backbone import Backbone
from gametape.progress import create_progress_bar
from gametape.tokens.tree import PrefixTree
from gametape.tokens.turns import Actions

TABLE_BATCH_SIZE = 4096


class Features(ABC):
    @abstractmethod
    def __call__(self, nodes: Ints) -> Tensor:
        """Return the hidden state at each of `nodes`."""

    @abstractmethod
    def split_batches(self, nodes: Ints) -> list[Ints]:
        """Split the indices of `nodes` into batches that each fit one forward pass."""

    def split_shards(self, nodes: Ints, shard_count: int) -> list[Ints]:
        """Split the indices of `nodes` into `shard_count` shards of similar cost."""
        return np.array_split(np.arange(len(nodes)), shard_count)

    def compute_distinct(self, nodes: Ints) -> "FeatureTable":
        """Compute the features of the distinct `nodes` in one differentiable forward pass."""
        nodes = sort_unique(nodes)
        return FeatureTable(nodes, self(nodes))

    @torch.no_grad()
    def cache_features(
        self, nodes: Ints, transform: Callable[[Tensor], Tensor] = torch.detach
    ) -> "FeatureTable":
        """Store `transform` of each distinct node's hidden state in every rank's CPU memory."""
        nodes = sort_unique(nodes)
        batches, world_size, values = self.split_batches(nodes), distributed.get_world_size(), None

        def compute_batches(rank_batches: Sequence[Ints]) -> list[Tensor]:
            return [transform(self(nodes[indices])).cpu() for indices in rank_batches]

        with create_progress_bar("extracting features", len(nodes), "state") as progress_bar:
            for start in range(0, len(batches), world_size):
                step_batches = batches[start : start + world_size]
                results = distributed.map_across_ranks(compute_batches, step_batches)
                for indices, result in zip(step_batches, results, strict=True):
                    if values is None:
                        with translate_out_of_memory("lower cache_gb"):
                            values = result.new_empty((len(nodes), *result.shape[1:]))
                    values[indices] = result
                    progress_bar.update(len(indices))
        assert values is not None, "`nodes` must not be empty"
        return FeatureTable(nodes, values)


class FeatureTable(Features):
    """Precomputed features: `values[i]` belongs to `nodes[i]`, and `nodes` is sorted."""

    def __init__(self, nodes: Ints, values: Tensor) -> None:
        self.nodes, self.values = nodes, values

    def __call__(self, nodes: Ints) -> Tensor:
        return self.values.index_select(0, self.find_rows(nodes))

    def find_rows(self, nodes: Ints) -> Tensor:
        return torch.from_numpy(np.searchsorted(self.nodes, nodes)).to(self.values.device)

    def split_batches(self, nodes: Ints) -> list[Ints]:
        return np.array_split(np.arange(len(nodes)), -(-len(nodes) // TABLE_BATCH_SIZE))


class LiveFeatures(Features):
    """Runs the model under one adapter, with gradients if that adapter is being trained."""

    def __init__(self, backbone: Backbone, adapter: AdapterHandle, tree: PrefixTree) -> None:
        self.backbone, self.adapter, self.tree = backbone, adapter, tree
        self.vocabulary = backbone.runner.get_vocabulary(adapter)

    def __call__(self, nodes: Ints) -> Tensor:
        return self.backbone.runner.compute_hidden_states(self.adapter, self.tree, nodes)

    def split_batches(self, nodes: Ints) -> list[Ints]:
        return self.backbone.runner.layout.split_batches(self.tree, nodes)

    def split_shards(self, nodes: Ints, shard_count: int) -> list[Ints]:
        return self.backbone.runner.layout.split_shards(self.tree, nodes, shard_count)

    def gather_log_probs(
        self, states: Ints, tokens: Tensor, hidden_states: FeatureTable | None = None
    ) -> Tensor:
        """Return the log-probabilities of `tokens[i]` at the node `states[i]`.

        Pass `hidden_states` to reuse an earlier forward pass.
        """
        table = hidden_states or self.compute_distinct(states)
        return self.vocabulary.gather_log_probs(table.values, table.find_rows(states), tokens)

    def compute_action_log_probs(
        self, actions: Actions, hidden_states: FeatureTable | None = None
    ) -> Tensor:
        tokens = torch.from_numpy(actions.token)[:, None]
        return self.gather_log_probs(actions.state, tokens, hidden_states)[:, 0]

    def compute_log_probs_and_top_k(
        self, actions: Actions, hidden_states: FeatureTable, k: int
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Return each action's log-probability, and the top `k` logits and tokens at its state."""
        table = hidden_states.compute_distinct(actions.state)
        rows, tokens = table.find_rows(actions.state), torch.from_numpy(actions.token)[:, None]
        top_k_chunks = []

        def record_top_k(logits: Tensor) -> None:
            top_k_chunks.append(logits.topk(min(k, logits.shape[1])))

        log_probs = self.vocabulary.gather_log_probs(table.values, rows, tokens, record_top_k)
        top_logits, top_tokens = (
            torch.cat(chunks)[rows] for chunks in zip(*top_k_chunks, strict=True)
        )
        return log_probs[:, 0], (top_logits.float(), top_tokens)


class PooledFeatures(LiveFeatures):
    """Concatenates each node's hidden state with the mean over the last `window_size` tokens."""

    def __init__(
        self, backbone: Backbone, adapter: AdapterHandle, tree: PrefixTree, window_size: int
    ) -> None:
        super().__init__(backbone, adapter, tree)
        self._window_size = window_size

    def __call__(self, nodes: Ints) -> Tensor:
        start_depths = (self.tree.get_depths(nodes) + 1 - self._window_size).clip(min=0)
        path, lengths = self.tree.get_paths(nodes, start_depths)
        windows = super().__call__(path).float().split(lengths.tolist())
        return torch.stack([torch.cat([window[-1], window.mean(0)]) for window in windows])

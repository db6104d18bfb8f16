"""Builds model input batches from the nodes of a prefix tree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gametape.arrays import Ints
from gametape.tokens.chat import DECODER_START
from gametape.tokens.tree import PrefixTree


@dataclass(frozen=True)
class Padded:
    tokens: Tensor
    mask: Tensor
    """1 for a token, and 0 for padding."""

    @classmethod
    def from_sequences(cls, rows: Sequence[Sequence[int] | Ints], *, left: bool = False) -> Self:
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        mask = mask[:, ::-1] if left else mask
        tokens = np.zeros(mask.shape, np.int64)
        tokens[mask] = np.concatenate(rows)
        return cls(torch.from_numpy(tokens), torch.from_numpy(mask.astype(np.int64)))


@dataclass(frozen=True)
class Batch:
    tokens: Tensor
    positions: Tensor
    ends: Tensor | None
    """In a tree batch, the index after each token's subtree. None for plain causal rows."""
    output_indices: Tensor
    """The indices of the requested nodes in the flattened rows."""
    source: Padded | None = None
    """The encoder input of each row, for an encoder-decoder model."""

    def pad_to_multiple(self, multiple: int) -> Self:
        """Pad a tree batch with tokens that attend only to themselves."""
        assert self.ends is not None
        length = len(self.ends)
        padding = -length % multiple
        return replace(
            self,
            tokens=torch.nn.functional.pad(self.tokens, (0, padding)),
            positions=torch.nn.functional.pad(self.positions, (0, padding)),
            ends=torch.cat([self.ends, torch.arange(length, length + padding) + 1]),
        )


@dataclass(frozen=True)
class Layout:
    """Lays a batch out as one depth-first tree, or as one root-to-leaf path per row."""

    prefix_trees: bool
    """Whether the model supports the tree layout."""
    max_tokens: int
    prefers_causal_rows: bool = True
    """Whether a batch with one path is a plain causal row, for which GPUs have a faster kernel."""

    def split_batches(self, tree: PrefixTree, nodes: Ints) -> list[Ints]:
        """Split the indices of `nodes` into batches of at most `max_tokens` tokens.

        A path is never split, so a longer path forms a batch of its own.
        """
        leaves = tree.get_leaves(nodes)
        lengths = (tree.get_depths(leaves) + 1).tolist()
        shared_lengths = tree.get_shared_lengths(leaves).tolist()
        leaf_batch_ids = np.empty(len(leaves), np.int64)
        batch_id = node_count = row_count = max_length = 0
        for i, (length, shared_length) in enumerate(zip(lengths, shared_lengths, strict=True)):
            node_count += length - shared_length
            row_count, max_length = row_count + 1, max(max_length, length)
            token_count = node_count if self.prefix_trees else row_count * max_length
            if row_count > 1 and token_count > self.max_tokens:
                batch_id, node_count, row_count, max_length = batch_id + 1, length, 1, length
            leaf_batch_ids[i] = batch_id
        # In depth-first order, the first leaf at or after a node is in that node's subtree.
        batch_ids = leaf_batch_ids[np.searchsorted(leaves, nodes)]
        order = np.argsort(batch_ids, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(batch_ids[order])) + 1) if len(nodes) else []

    def split_shards(self, tree: PrefixTree, nodes: Ints, shard_count: int) -> list[Ints]:
        """Split the indices of `nodes` into `shard_count` shards with similar token counts."""
        leaves = tree.get_leaves(nodes)
        shared_lengths = tree.get_shared_lengths(leaves) if self.prefix_trees else 0
        token_counts = tree.get_depths(leaves) + 1 - shared_lengths
        shard_ids = partition_by_cost(token_counts, shard_count)[np.searchsorted(leaves, nodes)]
        return [np.flatnonzero(shard_ids == shard_id) for shard_id in range(shard_count)]

    def build_batch(self, tree: PrefixTree, nodes: Ints) -> Batch:
        """Return the smallest batch that contains `nodes` and their ancestors."""
        leaves = tree.get_leaves(nodes)
        if self.prefix_trees and (len(leaves) > 1 or not self.prefers_causal_rows):
            batch_nodes, _ = tree.get_paths(leaves, tree.get_shared_lengths(leaves))
            depths = tree.get_depths(batch_nodes)
            return Batch(
                tokens=torch.from_numpy(tree.get_tokens(batch_nodes)[None]),
                positions=torch.from_numpy(depths[None]),
                ends=torch.from_numpy(_compute_subtree_ends(depths)),
                output_indices=torch.from_numpy(np.searchsorted(batch_nodes, nodes)),
            )
        sequences = tree.get_sequences(leaves)
        # The decoder input starts at DECODER_START, or at index 0 for a causal model.
        starts = np.array([np.argmax(sequence == DECODER_START) for sequence in sequences])
        sources = [sequence[:start] for sequence, start in zip(sequences, starts, strict=True)]
        targets = [sequence[start:] for sequence, start in zip(sequences, starts, strict=True)]
        # Causal attention never reaches right padding, so no mask is needed.
        tokens = Padded.from_sequences(targets).tokens
        rows, length = np.searchsorted(leaves, nodes), tokens.shape[1]
        return Batch(
            tokens=tokens,
            positions=torch.arange(length).expand(len(sequences), -1),
            ends=None,
            output_indices=torch.from_numpy(rows * length + tree.get_depths(nodes) - starts[rows]),
            source=Padded.from_sequences(sources) if starts.any() else None,
        )


def partition_by_cost(costs: Ints, partition_count: int) -> Ints:
    """Return each item's partition index. Partitions are contiguous, with similar total costs."""
    return (2 * np.cumsum(costs) - costs) * partition_count // (2 * costs.sum())


def _compute_subtree_ends(depths: Ints) -> Ints:
    """Return the index after each node's subtree, given the `depths` in depth-first order."""
    nodes, ends = np.arange(len(depths)), np.full(len(depths), len(depths))
    branch_starts = np.flatnonzero(np.diff(depths) != 1) + 1
    path, path_length = np.empty_like(nodes), 0
    # Within a branch each node is the child of the previous one, so a branch is pushed at once.
    for start, stop in pairwise([0, *branch_starts.tolist(), len(depths)]):
        depth = depths[start]
        ends[path[depth:path_length]] = start
        path_length = depth + stop - start
        path[depth:path_length] = nodes[start:stop]
    return ends

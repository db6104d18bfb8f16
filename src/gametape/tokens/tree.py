"""A prefix tree of token sequences, in which each shared prefix is stored and computed once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gametape.arrays import Ints, concatenate_ranges, sort_unique

Tokens = NDArray[np.int32]


@dataclass(frozen=True)
class PrefixTree:
    """Each node is one token in one context. Nodes are numbered in depth-first order.

    Higher layers refer to positions by node, independently of the batch layout. Only `token` has
    one element per node, and it can be memory-mapped. The other arrays have one per branch: the
    nodes that a sequence does not share with its predecessor in sorted order.
    """

    token: Tokens
    first: Ints
    """The first node of each branch."""
    first_depth: Ints
    stem: Ints
    """The parent branch of each branch, or -1 if it starts at depth 0."""

    @classmethod
    def from_sequences(cls, sequences: Sequence[Sequence[int] | Ints]) -> tuple[Self, Ints]:
        """Return the tree, and the last node of each sequence."""
        tokens = np.concatenate([*sequences, []], dtype=np.int32, casting="unsafe")
        return cls.from_concatenated(tokens, np.cumsum([0, *map(len, sequences)]))

    @classmethod
    def from_concatenated(
        cls,
        tokens: Tokens,
        offsets: Ints,
        allocate: Callable[[int], Tokens] = lambda size: np.empty(size, np.int32),
    ) -> tuple[Self, Ints]:
        """Like `from_sequences`, where sequence i is `tokens[offsets[i] : offsets[i + 1]]`."""
        buffers = [None, pa.py_buffer(offsets * tokens.itemsize), pa.py_buffer(tokens)]
        byte_strings = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        order = pc.sort_indices(byte_strings).to_numpy().astype(np.int64)
        starts, stops = offsets[order], offsets[order + 1]
        shared_lengths, previous = np.empty_like(order), tokens[:0]
        for i, (start, stop) in enumerate(zip(starts, stops, strict=True)):
            sequence = tokens[start:stop]
            shared_lengths[i], previous = get_common_prefix_length(previous, sequence), sequence
        node_counts = stops - starts - shared_lengths
        last_nodes = np.empty_like(order)
        last_nodes[order] = np.cumsum(node_counts) - 1

        token, has_branch = allocate(int(node_counts.sum())), node_counts > 0
        first = (np.cumsum(node_counts) - node_counts)[has_branch]
        first_depth = shared_lengths[has_branch]
        stem, branch_stack = np.empty_like(first), list[int]()
        branches = zip(first, node_counts[has_branch], stops[has_branch], strict=True)
        for branch, (node, node_count, stop) in enumerate(branches):
            token[node : node + node_count] = tokens[stop - node_count : stop]
            while branch_stack and first_depth[branch_stack[-1]] >= first_depth[branch]:
                branch_stack.pop()
            stem[branch] = branch_stack[-1] if branch_stack else -1
            branch_stack.append(branch)
        return cls(token, first, first_depth, stem), last_nodes

    def __len__(self) -> int:
        return len(self.token)

    def get_tokens(self, nodes: Ints) -> Ints:
        return self.token[nodes].astype(np.int64)

    def get_depths(self, nodes: Ints) -> Ints:
        branches = self._find_branches(nodes)
        return self.first_depth[branches] + nodes - self.first[branches]

    def get_ancestors(self, nodes: Ints, depths: Ints) -> Ints:
        """Return, for each i, the node at `depths[i]` on the path from the root to `nodes[i]`."""
        return self._find_ancestors(self._find_branches(nodes), depths)

    def get_paths(self, nodes: Ints, from_depths: Ints | int = 0) -> tuple[Ints, Ints]:
        """Return the concatenated paths from `from_depths` to `nodes`, and their lengths."""
        stops = self.get_depths(nodes) + 1
        lengths, depths = stops - from_depths, concatenate_ranges(from_depths, stops)
        return self._find_ancestors(np.repeat(self._find_branches(nodes), lengths), depths), lengths

    def get_sequences(self, nodes: Ints, from_depths: Ints | int = 0) -> list[Ints]:
        """Return the tokens on the path from `from_depths` to each of `nodes`."""
        path_nodes, lengths = self.get_paths(nodes, from_depths)
        return np.split(self.get_tokens(path_nodes), np.cumsum(lengths))[:-1]

    def get_shared_lengths(self, nodes: Ints) -> Ints:
        """Return the length of the prefix that each sorted node shares with the previous one."""
        shared_lengths = np.append(0, self.get_depths(nodes) + 1)[:-1]
        branches = self._find_branches(nodes)
        if len(changes := np.flatnonzero(np.diff(branches))):
            # Two paths diverge at the shallowest start of a branch between their nodes.
            first_depths = self.first_depth[: branches[-1] + 1]
            fork_depths = np.minimum.reduceat(first_depths, branches[changes] + 1)
            shared_lengths[changes + 1] = np.minimum(shared_lengths[changes + 1], fork_depths)
        return shared_lengths

    def get_leaves(self, nodes: Ints) -> Ints:
        """Return the sorted, distinct `nodes` that have no descendant in `nodes`."""
        nodes = sort_unique(nodes)
        return nodes[np.append(self.get_shared_lengths(nodes), 0)[1:] <= self.get_depths(nodes)]

    def _find_branches(self, nodes: Ints) -> Ints:
        return np.searchsorted(self.first, nodes, side="right") - 1

    def _find_ancestors(self, branches: Ints, depths: Ints) -> Ints:
        """Return the node at each depth, in its branch or an ancestor. Overwrites `branches`."""
        pending = np.arange(len(branches))
        while len(pending := pending[self.first_depth[branches[pending]] > depths[pending]]):
            branches[pending] = self.stem[branches[pending]]
        return self.first[branches] + depths - self.first_depth[branches]


def get_common_prefix_length(first: NDArray[np.integer], second: NDArray[np.integer]) -> int:
    length = min(len(first), len(second))
    mismatches = np.flatnonzero(first[:length] != second[:length])
    return int(mismatches[0]) if len(mismatches) else length

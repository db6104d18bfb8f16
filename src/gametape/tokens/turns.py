"""Episodes as a table of turns over one prefix tree."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gametape.arrays import Floats, Ints, sort_unique
from gametape.tokens.tree import PrefixTree

TERMINAL = -1
COLUMNS = ("episode", "state", "last", "next_state", "reward", "held_out")


@dataclass(frozen=True)
class Actions:
    """The reply tokens of the requested turns, in order, each with the node that precedes it."""

    state: Ints
    token: Ints
    turn: Ints
    """The index of the token's turn among the requested rows."""


@dataclass(frozen=True)
class Turns:
    """One row per turn. The rows of an episode are contiguous and in order."""

    tree: PrefixTree
    episode: Ints
    state: Ints
    """The last node of the generation prompt."""
    last: Ints
    """The last node of the reply: its end-of-turn token, unless the reply was truncated."""
    next_state: Ints
    """The state after the environment's response, or `TERMINAL` after termination."""
    reward: Floats
    """NaN in an unlabelled episode."""
    held_out: NDArray[np.bool_]
    truncation_counts: dict[str, int] = field(default_factory=dict)
    """The numbers of truncated prompts and replies, and of tool lists that were not rendered."""

    @classmethod
    def from_replies(
        cls, prompts: Sequence[Sequence[int]], replies: Sequence[Sequence[int]]
    ) -> Self:
        """Create one unlabelled, single-turn episode for each prompt and its reply."""
        pairs = list(zip(prompts, replies, strict=True))
        tree, last = PrefixTree.from_sequences([[*prompt, *reply] for prompt, reply in pairs])
        state_depths = np.array([len(prompt) - 1 for prompt in prompts], np.int64)
        return cls(
            tree,
            episode=np.arange(len(pairs)),
            state=tree.get_ancestors(last, state_depths),
            last=last,
            next_state=np.full(len(pairs), TERMINAL),
            reward=np.full(len(pairs), np.nan),
            held_out=np.zeros(len(pairs), bool),
        )

    @classmethod
    def from_tables(cls, tables: Sequence["Turns"]) -> Self:
        """Concatenate `tables`, over a new tree that contains only the nodes of their turns."""
        node_columns = [np.stack([table.state, table.last, table.next_state]) for table in tables]
        old_leaves, sequences = [], []
        for table, columns in zip(tables, node_columns, strict=True):
            old_leaves.append(table.tree.get_leaves(columns[columns != TERMINAL]))
            sequences += table.tree.get_sequences(old_leaves[-1])
        tree, new_leaves = PrefixTree.from_sequences(sequences)
        # A node is renumbered by its depth on the path to a leaf of its subtree.
        for table, leaves, columns in zip(tables, old_leaves, node_columns, strict=True):
            old_nodes = columns[columns != TERMINAL]
            descendants = new_leaves[np.searchsorted(leaves, old_nodes)]
            depths = table.tree.get_depths(old_nodes)
            columns[columns != TERMINAL] = tree.get_ancestors(descendants, depths)
            new_leaves = new_leaves[len(leaves) :]
        is_first = np.concatenate([np.diff(table.episode, prepend=-1) != 0 for table in tables])
        state, last, next_state = np.concatenate(node_columns, 1)
        reward = np.concatenate([table.reward for table in tables])
        held_out = np.concatenate([table.held_out for table in tables])
        return cls(tree, np.cumsum(is_first) - 1, state, last, next_state, reward, held_out)

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: Ints | NDArray[np.bool_]) -> Self:
        """Return the selected turns, which share this table's tree."""
        return replace(self, **{name: getattr(self, name)[rows] for name in COLUMNS})

    def sample_episodes(self, fraction: float, rng: np.random.Generator) -> Self:
        """Sample `fraction` of each split's episodes, rounded up; all of them if it is >= 1."""
        sampled = []
        for split in (self.held_out, ~self.held_out):
            episodes = rng.permutation(sort_unique(self.episode[split]))
            sampled.append(episodes[: int(np.ceil(fraction * len(episodes)))])
        return self[np.isin(self.episode, np.concatenate(sampled))]

    @property
    def rows(self) -> Ints:
        return np.arange(len(self))

    @cached_property
    def longest_reply(self) -> int:
        """The maximum reply length in the training split, in tokens."""
        return int(self.get_reply_lengths(self.rows)[~self.held_out].max())

    def get_prompts(self, rows: Ints) -> list[list[int]]:
        return [prompt.tolist() for prompt in self.tree.get_sequences(self.state[rows])]

    @property
    def labelled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.reward)

    def get_reply_lengths(self, rows: Ints) -> Ints:
        return self.tree.get_depths(self.last[rows]) - self.tree.get_depths(self.state[rows])

    def get_actions(self, rows: Ints) -> Actions:
        start_depths = self.tree.get_depths(self.state[rows]) + 1
        nodes, lengths = self.tree.get_paths(self.last[rows], start_depths)
        turn = np.repeat(np.arange(len(rows)), lengths)
        state = np.where(np.diff(turn, prepend=-1), self.state[rows][turn], np.roll(nodes, 1))
        return Actions(state, self.tree.get_tokens(nodes), turn)

    def get_group_ids(self, nodes: Ints) -> Ints:
        """Given one node per turn, return ids that are equal where node and split are equal."""
        return np.unique(2 * nodes + self.held_out, return_inverse=True)[1]

    def get_episode_bounds(self, rows: Ints) -> Ints:
        """Return the index in the sorted `rows` at which each episode starts, then `len(rows)`."""
        return np.flatnonzero(np.diff(self.episode[rows], prepend=-1, append=-1))

    def compute_episode_fraction(self, episodes: Ints) -> float:
        """Return the number of distinct `episodes`, as a fraction of the training episodes."""
        return len(sort_unique(episodes)) / len(sort_unique(self.episode[~self.held_out]))

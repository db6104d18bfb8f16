"""The labelled turns, as transitions for value learning."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gametape.arrays import Floats, Ints, compute_returns_to_go, sort_unique
from gametape.tokens.turns import TERMINAL, Turns
from gametape.training.examples import Examples


@dataclass(frozen=True)
class Transitions:
    """One row per distinct transition, with rewards in standard deviations of the return.

    Turns with the same state, reply and outcome are merged and their rewards averaged. A squared
    error then has the same minimiser, with less computation and no sampling noise.
    """

    turns: Turns
    turn: Ints
    """The index in `turns` of the first turn merged into each row."""
    row_of_turn: Ints
    """The row that each turn was merged into; -1 for an unlabelled turn."""
    count: Ints
    """The number of turns merged into each row."""
    reward: Floats
    discount: Floats
    """The factor on the next state's value; 0 after termination."""
    next_state: Ints
    """After termination, the reply's last node: a placeholder whose features are already known."""
    weight: Floats
    mean_return: float
    bounds: tuple[float, float]
    """The lowest and highest value of any policy that is restricted to logged turns."""
    token_gamma: float = 1.0
    """The discount from one token of a reply to the next."""

    @classmethod
    def from_one_step(
        cls, turns: Turns, scale: float, gamma: float, *, per_token: bool = False
    ) -> Self:
        """Return transitions from each turn to the next. `per_token` discounts each token too."""
        discount = np.where(turns.next_state == TERMINAL, 0.0, gamma)
        # The best reply in a state is the same however often each was logged, so rare replies
        # can have more weight in its expectile.
        weight = _count_visits(turns, turns.last) ** -0.5
        transitions = cls._merge_duplicates(
            turns, scale, turns.reward, discount, turns.next_state, weight
        )
        if not per_token:
            return transitions
        # A long reply can discount any reward to 0, so the bounds must also hold without it.
        low, _ = _compute_value_bounds(turns, turns.reward.clip(max=0) / scale, discount)
        _, high = _compute_value_bounds(turns, turns.reward.clip(min=0) / scale, discount)
        return replace(transitions, bounds=(low, high), token_gamma=gamma)

    @classmethod
    def from_returns_to_go(
        cls, turns: Turns, scale: float, gamma: float, earlier_turn_weight: float = 1.0
    ) -> Self:
        """Return transitions from each turn to its episode's end, bootstrapped only if truncated.

        `earlier_turn_weight` applies to non-terminal turns, whose Monte-Carlo returns include the
        noise of all later turns.
        """
        reward = compute_returns_to_go(turns.reward, gamma, turns.episode)
        next_state = turns.next_state.copy()
        discount = np.where(next_state == TERMINAL, 0.0, gamma)
        for row in np.flatnonzero(np.diff(turns.episode) == 0)[::-1]:
            discount[row] = gamma * discount[row + 1]
            next_state[row] = next_state[row + 1]
        position_weight = np.where(turns.next_state == TERMINAL, 1, earlier_turn_weight)
        weight = _count_visits(turns, turns.state) ** -0.5 * position_weight
        return cls._merge_duplicates(turns, scale, reward, discount, next_state, weight)

    @classmethod
    def _merge_duplicates(
        cls,
        turns: Turns,
        scale: float,
        reward: Floats,
        discount: Floats,
        next_state: Ints,
        weight: Floats,
    ) -> Self:
        reward = reward / scale
        is_train = turns.labelled & ~turns.held_out
        episode_count = len(sort_unique(turns.episode[is_train]))
        labelled = np.flatnonzero(turns.labelled)
        keys = np.column_stack([turns.held_out, turns.state, turns.last, next_state])[labelled]
        _, first_indices, rows, count = np.unique(
            keys, axis=0, return_index=True, return_inverse=True, return_counts=True
        )
        turn = labelled[first_indices]
        row_of_turn = np.full(len(turns), -1)
        row_of_turn[labelled] = rows
        weight = count * weight[turn]
        return cls(
            turns=turns,
            turn=turn,
            row_of_turn=row_of_turn,
            count=count,
            reward=np.bincount(rows, reward[labelled]) / count,
            discount=discount[turn],
            next_state=np.where(next_state == TERMINAL, turns.last, next_state)[turn],
            weight=weight / weight[~turns.held_out[turn]].mean(),
            mean_return=turns.reward[is_train].sum() / episode_count / scale,
            bounds=_compute_value_bounds(turns, reward, discount),
        )

    @cached_property
    def state(self) -> Ints:
        return self.turns.state[self.turn]

    @cached_property
    def last(self) -> Ints:
        return self.turns.last[self.turn]

    @cached_property
    def held_out(self) -> NDArray[np.bool_]:
        return self.turns.held_out[self.turn]

    def create_examples(self, *, held_out: bool, by_episode: bool) -> Examples:
        rows = np.flatnonzero(self.held_out == held_out)
        if not by_episode:
            return Examples.from_rows(rows)
        turn_indices = np.sort(self.turn[rows])
        return Examples(self.row_of_turn[turn_indices], self.turns.get_episode_bounds(turn_indices))

    def compute_episode_fraction(self, rows: Ints, all_turns: Turns) -> float:
        """Return the fraction of training episodes in `all_turns` that have a turn in `rows`."""
        episode_ids = self.turns.episode[np.isin(self.row_of_turn, rows)]
        return all_turns.compute_episode_fraction(episode_ids)


def _count_visits(turns: Turns, nodes: Ints) -> Floats:
    """Return, per turn, the number of labelled turns in its split with its node; at least 1."""
    group_ids = turns.get_group_ids(nodes)
    return np.bincount(group_ids, turns.labelled).clip(min=1)[group_ids]


def _compute_value_bounds(turns: Turns, reward: Floats, discount: Floats) -> tuple[float, float]:
    """Accumulate the worst and the best logged turn at each depth, starting at the deepest."""
    rows = np.flatnonzero(turns.labelled & ~turns.held_out)
    depth = rows - np.searchsorted(turns.episode, turns.episode[rows])
    order = np.argsort(depth, kind="stable")
    levels = np.split(rows[order], np.flatnonzero(np.diff(depth[order])) + 1)
    lows, highs = [0.0], [0.0]
    for level in reversed(levels):
        lows.append(float((reward[level] + discount[level] * lows[-1]).min()))
        highs.append(float((reward[level] + discount[level] * highs[-1]).max()))
    return min(lows[1:]), max(highs[1:])

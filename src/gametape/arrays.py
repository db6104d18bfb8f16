"""NumPy array types and operations that several packages use."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]


def sort_unique(values: Ints) -> Ints:
    """Equivalent to `np.unique`, which hashes the values first and takes three times as long."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])[: len(values)]]


def concatenate_ranges(starts: Ints | int, stops: Ints) -> Ints:
    """Return `arange(start, stop)` for each pair of `starts` and `stops`, concatenated."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def mask_group_ends(group_ids: Ints) -> NDArray[np.bool_]:
    """Return True at the last of each run of equal, non-negative `group_ids`."""
    return np.diff(group_ids, append=-1) != 0


def compute_returns_to_go(
    rewards: ArrayLike, gamma: float = 1.0, episode_ids: Ints | None = None
) -> Floats:
    """Return, for each turn, the discounted sum of its reward and the later ones of its episode.

    `episode_ids` has one id per reward, and the turns of an episode must be consecutive. Without
    it, all `rewards` belong to one episode.
    """
    returns = np.array(rewards, np.float64)
    if episode_ids is None:
        episode_ids = np.zeros(len(returns), np.int64)
    for index in np.flatnonzero(np.diff(episode_ids) == 0)[::-1]:
        returns[index] += gamma * returns[index + 1]
    return returns

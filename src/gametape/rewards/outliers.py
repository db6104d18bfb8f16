"""Finds returns far outside the training distribution, and clips them."""

import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gametape.episode import Episode

# Fewer labelled training episodes do not show which returns are typical.
MIN_EPISODES = 20
# At most this fraction of the training returns are outliers.
MAX_OUTLIER_SHARE = 0.025
# An outlier's magnitude exceeds this multiple of the reference magnitude.
OUTLIER_RATIO = 15.0
# A rare outcome can be this multiple of the per-turn costs that all other returns consist of.
OUTCOME_RATIO = 300.0
# A rare return up to this magnitude is an outcome of +1 or -1, with costs or noise added.
UNIT_OUTCOME = 2.0
# The largest ratio of the median to the 20th percentile in a small sample of one heavy tail.
MAX_CLUSTER_SPREAD = 50.0


@dataclass(frozen=True)
class ReturnBounds:
    """The defaults clip nothing."""

    low: float = -math.inf
    high: float = math.inf
    """`low` and `high` are the most extreme training returns that are not outliers."""
    return_limit: float = math.inf
    """A return of greater magnitude is an outlier."""
    turn_limit: float = math.inf
    """A turn's reward of greater magnitude is an outlier, even if another turn cancels it."""

    def clip_rewards(self, rewards: Sequence[float]) -> list[float] | None:
        """Return rewards that sum to within [`low`, `high`], or None if there is no outlier."""
        values = [float(reward) for reward in rewards]
        threshold = self.turn_limit
        if abs(sum(v for v in values if abs(v) <= threshold)) > self.return_limit:
            threshold = self.return_limit / len(values)  # several turns add up to the outlier
        outliers = {i: v for i, v in enumerate(values) if abs(v) > threshold}
        if not outliers:
            return None
        clipped = [0.0 if i in outliers else v for i, v in enumerate(values)]
        # Summed separately, so that outliers that cancel do not round the other rewards away.
        inlier_sum, outlier_sum = sum(clipped), sum(outliers.values())
        remainder = min(self.high, max(self.low, inlier_sum + outlier_sum)) - inlier_sum
        indices = [i for i, v in outliers.items() if v * outlier_sum > 0] or list(outliers)
        for index in indices:
            clipped[index] = remainder / len(indices)
        return clipped


class RewardStatistics:
    """The return and the largest turn magnitude of each labelled episode: 16 bytes each."""

    def __init__(self, episodes: Iterable[Episode] = ()) -> None:
        self._returns, self._turn_magnitudes = array("d"), array("d")
        for episode in episodes:
            self.add_episode(episode)

    def add_episode(self, episode: Episode) -> None:
        if episode.rewards is not None and len(episode.rewards):
            rewards = [float(reward) for reward in episode.rewards]
            self._returns.append(sum(rewards))
            self._turn_magnitudes.append(max(map(abs, rewards)))

    def compute_bounds(self) -> ReturnBounds:
        if len(self._returns) < MIN_EPISODES:
            return ReturnBounds()
        returns = np.nan_to_num(self._returns)  # a sum of finite rewards can overflow
        limit = compute_outlier_limit(returns)
        inliers = returns[np.abs(returns) <= limit]
        low, high = float(inliers.min()), float(inliers.max())
        if low == high:  # clipping would remove the only learning signal
            return ReturnBounds()
        # Large turn rewards that cancel are legitimate if they are common.
        typical_turn = _find_bulk_magnitude(np.sort(np.nan_to_num(self._turn_magnitudes)))
        return ReturnBounds(low, high, limit, max(limit, OUTLIER_RATIO * typical_turn))

    def has_outliers(self, bounds: ReturnBounds) -> bool:
        return bool(
            (np.abs(self._returns) > bounds.return_limit).any()
            or (np.asarray(self._turn_magnitudes) > bounds.turn_limit).any()
        )


class OutlierClipper:
    """Applies `bounds` to episodes, and counts those that it changes."""

    def __init__(self, bounds: ReturnBounds) -> None:
        self.bounds, self.clipped_count = bounds, 0
        self._example = ""

    def clip_episode(self, episode: Episode) -> Episode:
        """Only `rewards` changes, so `components` keeps the original scores."""
        if episode.rewards is None:
            return episode
        if (rewards := self.bounds.clip_rewards(episode.rewards)) is None:
            return episode
        if not self.clipped_count:
            largest = float(max(episode.rewards, key=abs))
            self._example = f"episode {episode.id} had a reward of {largest:g}"
        self.clipped_count += 1
        return replace(episode, rewards=rewards)

    def get_metrics(self) -> dict[str, float]:
        bounds = {"low": self.bounds.low, "high": self.bounds.high} if self.clipped_count else {}
        return {"clipped_returns": self.clipped_count, **bounds}

    def format_summary(self) -> str:
        noun = "return" if self.clipped_count == 1 else "returns"
        return (
            f"Clipped {self.clipped_count:,} outlier {noun} to [{self.bounds.low:g}, "
            f"{self.bounds.high:g}], the range of the other training returns; for example, "
            f"{self._example}."
        )


def compute_outlier_limit(returns: NDArray[np.float64]) -> float:
    """Return the magnitude above which one of `returns` is an outlier.

    Magnitudes are measured from 0. A spread such as the interquartile range is near 0 when one
    outcome dominates, and would make every other outcome an outlier.
    """
    magnitudes = np.sort(np.abs(returns))
    reference = _find_bulk_magnitude(magnitudes) or _find_lowest_level(magnitudes[magnitudes > 0])
    # If positive returns are rare, the bulk is costs, which do not predict the size of a success.
    positive = np.sort(returns[returns > 0])
    if len(positive) <= 2 * MAX_OUTLIER_SHARE * len(returns):
        success = _find_lowest_level(positive)
        if success <= OUTCOME_RATIO * max(reference, 1.0):
            reference = max(reference, success)
    outcome = _find_lowest_level(magnitudes[magnitudes > OUTLIER_RATIO * reference])
    if outcome <= min(UNIT_OUTCOME, OUTCOME_RATIO * reference):
        reference = max(reference, outcome)
    # Follow a heavy tail while most of it is in range. Steps to the next value would instead
    # follow outliers of gradually increasing magnitude.
    while len(tail := magnitudes[magnitudes > reference]):
        median = float(tail[(len(tail) - 1) // 2])
        if median > OUTLIER_RATIO * reference:
            break
        reference = median
    return OUTLIER_RATIO * reference


def _find_bulk_magnitude(sorted_magnitudes: NDArray[np.float64]) -> float:
    """Return the largest magnitude that is too common to be an outlier."""
    return float(sorted_magnitudes[-1 - math.ceil(MAX_OUTLIER_SHARE * len(sorted_magnitudes))])


def _find_lowest_level(sorted_magnitudes: NDArray[np.float64]) -> float:
    """Return a typical value of the lowest cluster of positive values, or 0 if there is none."""
    if not len(sorted_magnitudes):
        return 0.0
    gaps = np.diff(np.log(sorted_magnitudes))
    # One or two values can be the sparse lower tail of the next cluster.
    max_gaps = np.log(np.where(np.arange(len(gaps)) < 2, OUTCOME_RATIO, OUTLIER_RATIO))
    boundaries = np.flatnonzero(gaps > max_gaps)
    size = int(boundaries[0]) + 1 if len(boundaries) else len(sorted_magnitudes)
    quintile = float(sorted_magnitudes[min(size - 1, max(2, size // 5))])
    median = float(sorted_magnitudes[size // 2])
    # A much larger median belongs to outliers that adjoin the cluster.
    return median if quintile < median <= MAX_CLUSTER_SPREAD * quintile else quintile

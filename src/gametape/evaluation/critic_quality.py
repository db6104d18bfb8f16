"""The accuracy of a critic on held-out episodes."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from gametape.arrays import compute_returns_to_go
from gametape.evaluation.credit import Credit

MAX_EPISODES = 2000
# Later turns are grouped with this one.
MAX_TURN_NUMBER = 10
Metrics = dict[str, float | None]


def measure_critic_quality(credits: Iterable[Credit], gamma: float) -> dict[str, Metrics]:
    """Compare Q with the actual returns: over all turns, by turn number, and at the last turn."""
    pairs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for credit in credits:
        if credit.episode.rewards is None or credit.episode.truncated:
            continue
        returns = compute_returns_to_go(credit.episode.rewards, gamma)
        for turn, pair in enumerate(zip(credit.action_values, returns, strict=True), 1):
            pairs["all_turns"].append(pair)
            name = f"turn_{turn}" if turn < MAX_TURN_NUMBER else f"turn_{MAX_TURN_NUMBER}_and_later"
            pairs[name].append(pair)
        pairs["last_turn"].append(pair)
    order = sorted(pairs, key=lambda name: name.startswith("turn"))
    return {name: _compute_metrics(*np.transpose(pairs[name])) for name in order}


def _compute_metrics(predicted: np.ndarray, actual: np.ndarray) -> Metrics:
    varies = np.ptp(actual) > 1e-9 * np.abs(actual).max()
    error = float(np.mean((predicted - actual) ** 2))
    return {
        "turns": len(actual),
        "explained_variance": 1 - error / float(actual.var()) if varies else None,
        "mean_predicted": float(predicted.mean()),
        "mean_earned": float(actual.mean()),
        # A calibrated critic has slope 1. Below 1, it exaggerates differences.
        "slope": float(np.cov(predicted, actual, bias=True)[0, 1] / predicted.var())
        if varies and np.ptp(predicted) > 1e-4 * actual.std()
        else None,
    }

"""Detects replies that are outside the support of the logs."""

import math

import torch
from torch import Tensor

from gametape.evaluation.offline.kernel import compare_points
from gametape.evaluation.offline.pair_features import PairFeatures
from gametape.models.generation.config import REPLY_MARGIN

# A reply is out of support if any novelty score exceeds this quantile of the logged scores.
SUPPORT_QUANTILE = 0.995
# Multiples of those limits. Logged replies often end at a length limit that a clone cannot
# reproduce.
LIMIT_MARGINS = torch.tensor([1.05, REPLY_MARGIN, 1.05])
# Squared distances below this are rounding.
DISTANCE_TOLERANCE = 1e-3


class Coverage:
    """Scores a reply by its cross-entropy, its length, and its distance to the nearest logged one.

    `points` are the features as the kernel scales them. The last view is the reply's bag of tokens.
    """

    def __init__(self, logged: PairFeatures, points: Tensor) -> None:
        self._logged_replies, pair = points[-1:], torch.tensor(logged.pair_indices)
        distances = self._compute_distances(points).fill_diagonal_(math.inf).amin(1)
        scores = _compute_novelty_scores(logged, distances.where(pair.bincount() == 1, 0))[pair]
        self._limits = (
            scores.quantile(SUPPORT_QUANTILE, 0, interpolation="higher") * LIMIT_MARGINS
            + DISTANCE_TOLERANCE
        )
        self.logged_out_of_support_fraction = float((scores > self._limits).any(1).float().mean())

    def measure_fractions(
        self, features: PairFeatures, points: Tensor, visits: Tensor
    ) -> tuple[float, float]:
        """Return the fractions of `visits` whose reply is unlogged, and is out of support."""
        distances = self._compute_distances(points).amin(1)
        is_novel = (_compute_novelty_scores(features, distances) > self._limits).any(1)
        new, outside = (
            visits[mask].sum() / visits.sum() for mask in (distances > DISTANCE_TOLERANCE, is_novel)
        )
        return float(new), float(outside)

    def _compute_distances(self, points: Tensor) -> Tensor:
        return compare_points(points[-1:], self._logged_replies)[1][0]


def _compute_novelty_scores(features: PairFeatures, distances: Tensor) -> Tensor:
    return torch.stack([features.cross_entropy, features.lengths.float(), distances], 1)

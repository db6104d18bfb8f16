"""Compares candidate replies in a state, pessimistically."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gametape.arrays import Floats32, Ints
from gametape.text_critic.class_model import ClassSample, score_candidates
from gametape.text_critic.units import UnitCounts

# A reply's value is its posterior mean minus this many posterior standard deviations.
PESSIMISM = 0.5


@dataclass(frozen=True)
class ReplyRanker:
    """Evaluates the reply of any of its turns in the state of any other."""

    samples: Sequence[ClassSample]
    class_weight: float
    counts: UnitCounts
    reply_scores: Floats32
    """The part of each reply's value that does not depend on the state."""

    def score_replies(self, rows: Ints, candidates: Ints) -> Floats32:
        """Return the value of each reply `candidates[i, j]` in the state of the turn `rows[i]`.

        It is Q of the improved policy, in reward units, relative to the mean of `candidates[i]`.
        """
        state_counts, sums = self.counts[rows], np.zeros((2, *candidates.shape), np.float32)
        for sample in self.samples:
            effects = sample.classes.compute_state_features(state_counts) @ sample.improved_table
            replies = sample.classes.compute_reply_features(self.counts)
            q = score_candidates(effects, replies, candidates)
            q -= q.mean(1, keepdims=True)
            sums += q, q**2
        mean, mean_square = sums / len(self.samples)
        lower_bound = mean - PESSIMISM * np.sqrt((mean_square - mean**2).clip(min=0))
        additive = self.reply_scores[candidates]
        return self.class_weight * lower_bound + additive - additive.mean(1, keepdims=True)

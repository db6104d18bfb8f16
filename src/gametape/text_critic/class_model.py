"""Values as a table of state classes by reply classes.

Each unit belongs to one class or to none. A state's features are the class counts of its fields,
and conjunctions of two or three of those. Q is bilinear in them and the reply's class counts.
"""

from dataclasses import dataclass

import numpy as np

from gametape.arrays import Floats32, Ints
from gametape.text_critic.units import DEPTH_THRESHOLDS, UnitCounts

CONTEXT_CLASSES, REPLY_CLASSES, CONJUNCTIONS = 14, 12, 8
# The ranges of the state features. CONSTANT is the first depth feature.
OBSERVATION = slice(0, CONTEXT_CLASSES)
CONTEXT = slice(CONTEXT_CLASSES, 2 * CONTEXT_CLASSES)
CONSTANT = 2 * CONTEXT_CLASSES + 2 * REPLY_CLASSES
BASE_FEATURES = CONSTANT + len(DEPTH_THRESHOLDS)
STATE_FEATURES = BASE_FEATURES + CONJUNCTIONS
EMPTY = -1


@dataclass
class Classes:
    context: Ints
    """The class of each unit of the context; CONTEXT_CLASSES for a unit without effect."""
    reply: Ints
    conjunctions: Ints
    """[CONJUNCTIONS, 3] indices of base features, padded with CONSTANT; EMPTY in an unused row."""

    def compute_state_features(self, counts: UnitCounts) -> Floats32:
        context = encode_classes(self.context, CONTEXT_CLASSES)
        reply = encode_classes(self.reply, REPLY_CLASSES)
        features = np.zeros((len(counts), STATE_FEATURES), np.float32)
        features[:, :BASE_FEATURES] = np.hstack(
            [
                counts.observation @ context,
                counts.context @ context,
                counts.previous_reply @ reply,
                counts.earlier_replies @ reply,
                counts.depth,
            ]
        )
        for index, factors in enumerate(self.conjunctions):
            if factors[0] != EMPTY:
                features[:, BASE_FEATURES + index] = features[:, factors].clip(max=1).prod(1)
        return features

    def backpropagate_conjunctions(self, features: Floats32, effects: Floats32) -> Floats32:
        """Add to the `effects` of each base feature, in place, its effects through conjunctions."""
        for index, factors in enumerate(self.conjunctions):
            for position, factor in enumerate(factors if factors[0] != EMPTY else ()):
                others = features[:, np.delete(factors, position)].clip(max=1).prod(1)
                is_decisive = features[:, factor] <= 1
                effects[:, factor] += effects[:, BASE_FEATURES + index] * others * is_decisive
        return effects

    def compute_reply_features(self, counts: UnitCounts) -> Floats32:
        """The last column is constant, and carries the effects of the state alone."""
        class_counts = counts.reply @ encode_classes(self.reply, REPLY_CLASSES)
        return np.hstack([class_counts, counts.depth[:, :1]])


@dataclass(frozen=True)
class ClassSample:
    """One posterior sample. Each table is [state features, reply features]."""

    classes: Classes
    improved_table: Floats32
    """Q if every later reply is among the best that the logs support."""
    logging_table: Floats32
    """Q if the logging policy continues."""
    propensity_table: Floats32
    """The logging policy's expected reply features."""

    def compute_logging_values(self, counts: UnitCounts) -> Floats32:
        """Return V and the advantage of the logging policy, as [2, turns]."""
        states = self.classes.compute_state_features(counts)
        effects, expected = states @ self.logging_table, states @ self.propensity_table
        deviations = self.classes.compute_reply_features(counts) - expected
        return np.stack([(effects * expected).sum(1), (effects * deviations).sum(1)])


def encode_classes(classes: Ints, class_count: int) -> Floats32:
    """Return one-hot rows. A unit without a class has a row of zeros."""
    return np.eye(class_count + 1, class_count, dtype=np.float32)[classes]


def score_candidates(effects: Floats32, replies: Floats32, candidates: Ints) -> Floats32:
    """Return the dot product of `effects[i]` with each of `replies[candidates[i]]`."""
    return np.matmul(replies[candidates], effects[:, :, None])[..., 0]

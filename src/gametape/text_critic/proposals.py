"""Proposes new classes and conjunctions where they would explain the residuals.

Moving one unit at a time cannot create a class: a single unit has too few turns to support one.
"""

import numpy as np
from scipy import sparse

from gametape.arrays import Floats32, Ints
from gametape.text_critic.class_model import BASE_FEATURES, CONSTANT, EMPTY

GROUP_SIZES, MAX_GROUP_CENTERS = (1, 3, 6, 10), 128
# The prior variance of a new effect, relative to that of the noise.
EFFECT_VARIANCE = 0.1
MIN_CONJUNCTION_EVIDENCE = 5.0


def sample_groups(
    classes: Ints, class_count: int, similarity: Floats32, rng: np.random.Generator
) -> Floats32:
    """Return rows of unit indicators: each class, then sets of similar units within one class.

    The latter are omitted if no class is empty.
    """
    groups = [np.arange(class_count)[:, None] == classes]
    if not groups[0].any(1).all():
        centers = rng.permutation(len(classes))[:MAX_GROUP_CENTERS]
        is_same_class = classes[centers, None] == classes
        ranks = np.where(is_same_class, -similarity[centers], np.inf).argsort(1).argsort(1)
        groups += [(ranks < size) & is_same_class for size in GROUP_SIZES]
    return np.vstack(groups).astype(np.float32)


def sample_group_pair(
    state_units: sparse.csr_array,
    reply_units: sparse.csr_array,
    groups: tuple[Floats32, Floats32],
    residuals: Floats32,
    rng: np.random.Generator,
) -> tuple[int, int]:
    """Sample a state group and a reply group, in proportion to the evidence for an interaction.

    `residuals` are in standard deviations of the noise.
    """
    sums, counts = (
        groups[0] @ (state_units.T @ replies).toarray() @ groups[1].T
        for replies in (reply_units.multiply(residuals[:, None]), reply_units)
    )
    evidence = _compute_log_bayes_factors(sums, counts)
    state_group, reply_group = np.unravel_index(
        np.argmax(evidence + rng.gumbel(size=evidence.shape)), evidence.shape
    )
    return int(state_group), int(reply_group)


def find_conjunction(
    states: Floats32, replies: Floats32, conjunctions: Ints, residuals: Floats32
) -> list[int] | None:
    """Return the factors of the product of features with the most evidence, if it has enough."""
    states = states.clip(max=1)
    evidence = np.zeros((states.shape[1], BASE_FEATURES))
    for column in replies.T[:-1]:
        rows = np.flatnonzero(column)
        features = states[rows]
        sums = (features.T * (column * residuals)[rows]) @ features[:, :BASE_FEATURES]
        counts = (features.T * column[rows] ** 2) @ features[:, :BASE_FEATURES]
        evidence += np.logaddexp(0, _compute_log_bayes_factors(sums, counts)) - np.log(2)
    existing = {frozenset(factors) - {CONSTANT} for factors in conjunctions.tolist()}
    for index in np.argsort(-evidence, axis=None):
        first, second = map(int, np.unravel_index(index, evidence.shape))
        if evidence[first, second] < MIN_CONJUNCTION_EVIDENCE:
            break
        parent = conjunctions[first - BASE_FEATURES].tolist() if first >= BASE_FEATURES else [first]
        factors = frozenset([*parent, second]) - {CONSTANT}
        if len(factors) in (2, 3) and EMPTY not in factors and factors not in existing:
            return [*sorted(factors), CONSTANT][:3]
    return None


def _compute_log_bayes_factors(sums: Floats32, counts: Floats32) -> Floats32:
    """For a feature's product with the residuals and its squared norm, against a zero effect."""
    return (sums**2 / (counts + 1 / EFFECT_VARIANCE) - np.log1p(counts * EFFECT_VARIANCE)) / 2

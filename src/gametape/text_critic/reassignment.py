"""Resamples the class of each unit, given the table of class effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gametape.arrays import Floats, Floats32, Ints
from gametape.text_critic.class_model import encode_classes

# A unit's prior favours the classes of its neighbours in embedding space.
NEIGHBOUR_TEMPERATURE, PRIOR_EXPONENT, PRIOR_SMOOTHING = 0.07, 1.2, 0.15
# Units are resampled in this many blocks. The moves within a block ignore each other.
BLOCK_COUNT = 3
# The squared error, in noise variances, that the moves of a block may add by coinciding.
MAX_INTERFERENCE = 20.0


@dataclass(frozen=True)
class Occurrences:
    """The turns in which units occur, and the effect there of a unit of each class."""

    units: sparse.csr_array
    """[turns, units]"""
    effects: Floats32
    """[turns, classes + 1], in standard deviations of the noise. The last column is 0."""
    evidence: Floats32
    """`effects`, without the part for which the turns of an episode repeat the same evidence."""

    @classmethod
    def from_effects(
        cls, units: sparse.csr_array, effects: Floats32, repetition: float = 1.0
    ) -> "Occurrences":
        effects = np.pad(effects, ((0, 0), (0, 1)))
        return cls(units, effects, effects - np.float32(1 - 1 / repetition) * effects.mean(0))

    def compute_constant_terms(self, classes: Ints) -> Floats32:
        """Return the terms of each unit's log-likelihoods that do not involve the residuals."""
        units, entries = self.units, self.units.tocoo()
        own_effects = entries.data * self.effects[entries.row, classes[entries.col]]
        weighted = sparse.csr_array((own_effects, units.indices, units.indptr), units.shape)
        return weighted.T @ self.evidence - units.T @ (self.effects * self.evidence) / 2

    def compute_changes(self, old_classes: Ints, new_classes: Ints) -> tuple[Floats, float]:
        """Return the change of each turn's prediction, and the sum of squares of its parts."""
        moved = np.flatnonzero(old_classes != new_classes)
        entries = self.units[:, moved].tocoo()
        rows, units = entries.row, moved[entries.col]
        parts = self.effects[rows, new_classes[units]] - self.effects[rows, old_classes[units]]
        return np.bincount(rows, parts, len(self.effects)).astype(np.float64), float(parts @ parts)


def compute_neighbour_weights(similarity: Floats32) -> Floats32:
    weights = np.exp(similarity.astype(np.float64) / NEIGHBOUR_TEMPERATURE)
    np.fill_diagonal(weights, 0)
    # A unit without similar units gets little weight from any.
    return (weights / (weights.sum(1, keepdims=True) + 1)).astype(np.float32)


def reassign_units(
    classes: Ints,
    neighbour_weights: Floats32,
    fields: Sequence[Occurrences],
    residuals: Floats32,
    rng: np.random.Generator,
) -> Ints:
    """Return new classes. `residuals` are in standard deviations of the noise."""
    class_count = fields[0].effects.shape[1] - 1
    constant_terms = sum(field.compute_constant_terms(classes) for field in fields)
    for block in np.array_split(rng.permutation(len(classes)), BLOCK_COUNT):
        logits = constant_terms + _compute_log_prior(classes, class_count, neighbour_weights)
        logits += sum(field.units.T @ (field.evidence * residuals[:, None]) for field in fields)
        proposed = classes.copy()
        proposed[block] = (logits + rng.gumbel(size=logits.shape))[block].argmax(1)
        # Units that occur together would all correct the same error, and overshoot.
        while True:
            changes = [field.compute_changes(classes, proposed) for field in fields]
            change = np.sum([change for change, _ in changes], 0)
            moved = np.flatnonzero(proposed != classes)
            interference = change @ change - sum(squares for _, squares in changes)
            if interference < MAX_INTERFERENCE or len(moved) < 2:
                break
            reverted = rng.permutation(moved)[: len(moved) // 2]
            proposed[reverted] = classes[reverted]
        classes, residuals = proposed, residuals - change.astype(np.float32)
    return classes


def _compute_log_prior(classes: Ints, class_count: int, neighbour_weights: Floats32) -> Floats32:
    membership = encode_classes(classes, class_count + 1)
    base_rates = np.sqrt(membership.sum(0) + 0.5)
    base_rates *= 0.5 / base_rates.sum()
    base_rates[-1] += 0.5  # most units have no effect
    return PRIOR_EXPONENT * np.log(neighbour_weights @ membership + PRIOR_SMOOTHING * base_rates)

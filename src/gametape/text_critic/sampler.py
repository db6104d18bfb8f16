"""A Gibbs sampler of the classes and their table, alternated with policy improvement."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from gametape.arrays import Floats, Floats32, Ints, compute_returns_to_go
from gametape.text_critic import proposals
from gametape.text_critic.candidates import BEST_FRACTION
from gametape.text_critic.class_model import (
    BASE_FEATURES,
    CONJUNCTIONS,
    CONSTANT,
    CONTEXT,
    CONTEXT_CLASSES,
    EMPTY,
    OBSERVATION,
    REPLY_CLASSES,
    STATE_FEATURES,
    Classes,
    ClassSample,
    score_candidates,
)
from gametape.text_critic.reassignment import Occurrences, compute_neighbour_weights, reassign_units
from gametape.text_critic.units import DEPTH_THRESHOLDS, UnitCounts

# Effects have Student's t priors, with one learned scale for each group of the table.
PRIOR_DEGREES, INITIAL_VARIANCE = 2.0, 0.1
# Targets are updated, and samples are taken, at this interval of sweeps.
INTERVAL = 4
MIN_NOISE_VARIANCE = 1e-3
# In standard deviations of the return. Targets depend on the model, and must stay bounded.
MAX_REGRET = 4.0
# The probability that a new class is proposed together with a conjunction.
GATE_PROBABILITY = 0.5

_FEATURE_GROUPS = np.repeat(
    np.arange(7),
    [*[CONTEXT_CLASSES] * 2, *[REPLY_CLASSES] * 2, 1, len(DEPTH_THRESHOLDS) - 1, CONJUNCTIONS],
)
_TABLE_GROUPS = 2 * _FEATURE_GROUPS[:, None] + (np.arange(REPLY_CLASSES + 1) == REPLY_CLASSES)


@dataclass(frozen=True)
class TrainingTurns:
    """The turns of whole episodes."""

    counts: UnitCounts
    episode: Ints
    returns: Floats32
    """The standardised return-to-go."""
    candidates: Ints
    """For each turn, the rows of replies that were logged in similar states."""
    gamma: float


class ClassSampler:
    """One Markov chain. It can continue on other turns."""

    def __init__(self, similarities: tuple[Floats32, Floats32], rng: np.random.Generator) -> None:
        self._similarities, self._rng = similarities, rng
        self._neighbours = [compute_neighbour_weights(matrix) for matrix in similarities]
        self._classes = Classes(
            _cluster_units(similarities[0], CONTEXT_CLASSES),
            _cluster_units(similarities[1], REPLY_CLASSES),
            np.full((CONJUNCTIONS, 3), EMPTY),
        )
        self._table = np.zeros(_TABLE_GROUPS.shape, np.float32)
        self._group_variances = np.full(_TABLE_GROUPS.max() + 1, INITIAL_VARIANCE)
        self._variances = self._group_variances[_TABLE_GROUPS]
        self._noise_variance, self._sweep_count = 1.0, 0

    def run_chain(self, turns: TrainingTurns, burn_in: int, count: int) -> Iterator[ClassSample]:
        """Yield `count` samples, after `burn_in` intervals."""
        self._turns, self._targets, mean_gains = turns, turns.returns, None
        # The turns of an episode share its noise, so they are not independent evidence for the
        # effects of the state, which changes little between them.
        self._turns_per_episode = len(turns.episode) / len(np.unique(turns.episode))
        self._earlier_context = (turns.counts.context - turns.counts.observation).maximum(0)
        self._update_features()
        for interval in range(burn_in + count):
            for _ in range(INTERVAL):
                self._run_sweep()
            self._sample_table()
            effects = self._states @ self._table
            gains = score_candidates(effects, self._replies, turns.candidates)
            gains -= (effects * self._replies).sum(1, keepdims=True)
            # The maximum over one sample would also select its noise.
            mean_gains = gains if mean_gains is None else 0.7 * mean_gains + 0.3 * gains
            if interval >= burn_in:
                yield self._create_sample()
            if self._sweep_count > 4 * INTERVAL:
                self._targets = _add_later_regrets(turns, mean_gains)

    def copy_chain(self) -> "ClassSampler":
        """Return a chain in the same state. It shares the random generator, and so diverges."""
        chain = copy.copy(self)
        chain._classes, chain._table = copy.deepcopy(self._classes), self._table.copy()
        chain._variances = self._variances.copy()
        return chain

    def _run_sweep(self) -> None:
        self._sweep_count += 1
        self._sample_table()
        self._sample_variances()
        if self._sweep_count > 2:
            self._sample_classes()
        if self._sweep_count > INTERVAL and self._sweep_count % 2:
            self._propose_classes()
        elif self._sweep_count > 2 * INTERVAL and self._sweep_count % INTERVAL == 2:
            self._propose_conjunction()

    def _update_features(self) -> None:
        self._states = self._classes.compute_state_features(self._turns.counts)
        self._replies = self._classes.compute_reply_features(self._turns.counts)

    def _compute_residuals(self, table: Floats32, targets: Floats32) -> Floats32:
        return targets - np.einsum("ij,ij->i", self._states @ table, self._replies)

    def _sample_table(self) -> None:
        residuals = self._fit_columns(self._table, self._targets, temperature=1)
        self._noise_variance = max(float(np.mean(residuals**2)), MIN_NOISE_VARIANCE)

    def _fit_columns(self, table: Floats32, targets: Floats32, temperature: float) -> Floats32:
        """Sample each column of `table` in place, given the others. Return the residuals."""
        residuals = self._compute_residuals(table, targets)
        for column, reply_counts in enumerate(self._replies.T):
            rows = np.flatnonzero(reply_counts)
            design = self._states[rows] * reply_counts[rows, None]
            partial = residuals[rows] + design @ table[:, column]
            noise = self._noise_variance * (
                self._turns_per_episode if column == REPLY_CLASSES else 1
            )
            gram = design.T @ design / noise
            # The relative term exceeds the rounding error of a float32 Gram matrix.
            precision = gram + np.diag(1 / self._variances[:, column] + 1e-5 * gram.diagonal())
            factor = np.linalg.cholesky(precision)
            whitened = linalg.solve_triangular(factor, design.T @ partial / noise, lower=True)
            whitened += temperature * self._rng.standard_normal(STATE_FEATURES)
            table[:, column] = linalg.solve_triangular(factor.T, whitened)
            residuals[rows] = partial - design @ table[:, column]
        return residuals

    def _sample_variances(self) -> None:
        scales = PRIOR_DEGREES * self._group_variances[_TABLE_GROUPS] + self._table**2
        self._variances = scales / self._rng.chisquare(PRIOR_DEGREES + 1, scales.shape).clip(1e-3)
        groups = _TABLE_GROUPS.ravel()
        rates = np.bincount(groups, PRIOR_DEGREES / 2 / self._variances.ravel())
        shapes = np.bincount(groups) * PRIOR_DEGREES / 2 + 1
        self._group_variances = self._rng.gamma(shapes, 1 / (rates + 1 / INITIAL_VARIANCE))

    def _sample_classes(self) -> None:
        counts, classes = self._turns.counts, self._classes
        table = self._table / self._noise_variance**0.5
        gradients = classes.backpropagate_conjunctions(self._states, self._replies @ table.T)
        fields = [
            Occurrences.from_effects(units, effects, self._turns_per_episode)
            for units, effects in (
                (counts.observation, gradients[:, OBSERVATION] + gradients[:, CONTEXT]),
                (self._earlier_context, gradients[:, CONTEXT]),
            )
        ]
        residuals = self._compute_standard_residuals()
        classes.context = reassign_units(
            classes.context, self._neighbours[0], fields, residuals, self._rng
        )
        self._states = classes.compute_state_features(counts)
        fields = [Occurrences.from_effects(counts.reply, self._states @ table[:, :REPLY_CLASSES])]
        residuals = self._compute_standard_residuals()
        classes.reply = reassign_units(
            classes.reply, self._neighbours[1], fields, residuals, self._rng
        )
        self._update_features()

    def _compute_standard_residuals(self) -> Floats32:
        return self._compute_residuals(self._table, self._targets) / self._noise_variance**0.5

    def _propose_classes(self) -> None:
        counts, classes = self._turns.counts, self._classes
        sides = ((classes.context, CONTEXT_CLASSES), (classes.reply, REPLY_CLASSES))
        context_groups, reply_groups = (
            proposals.sample_groups(*side, similarity, self._rng)
            for side, similarity in zip(sides, self._similarities, strict=True)
        )
        # A unit may matter only in the presence of a class that is known to matter.
        gate, units = CONSTANT, counts.observation if self._rng.random() < 0.5 else counts.context
        if self._rng.random() < GATE_PROBABILITY:
            strengths = self._measure_strengths()[: CONTEXT.stop] + 1e-9
            gate = self._rng.choice(CONTEXT.stop, p=strengths / strengths.sum())
            units = counts.context.multiply(self._states[:, gate, None].clip(max=1))
        context_index, reply_index = proposals.sample_group_pair(
            units,
            counts.reply,
            (context_groups, reply_groups),
            self._compute_standard_residuals(),
            self._rng,
        )
        if context_index >= CONTEXT_CLASSES:
            new_class = _move_to_empty_class(*sides[0], context_groups[context_index])
            self._reset_effects(np.s_[[new_class, CONTEXT.start + new_class], :])
            if gate != CONSTANT:
                self._replace_weakest_conjunction([gate, CONTEXT.start + new_class, CONSTANT])
        if reply_index >= REPLY_CLASSES:
            new_class = _move_to_empty_class(*sides[1], reply_groups[reply_index])
            self._reset_effects(np.s_[:, new_class])
        self._update_features()

    def _propose_conjunction(self) -> None:
        conjunctions = self._classes.conjunctions
        if factors := proposals.find_conjunction(
            self._states, self._replies, conjunctions, self._compute_standard_residuals()
        ):
            self._replace_weakest_conjunction(factors)
            self._update_features()

    def _measure_strengths(self) -> Floats:
        """Return the sum of squares of each state feature's interactions with the replies."""
        exposure = self._states.T**2 @ self._replies**2
        return (exposure * self._table**2)[:, :REPLY_CLASSES].sum(1, dtype=np.float64)

    def _replace_weakest_conjunction(self, factors: list[int]) -> None:
        weakest = int(self._measure_strengths()[BASE_FEATURES:].argmin())
        self._classes.conjunctions[weakest] = factors
        self._reset_effects(np.s_[BASE_FEATURES + weakest, :])

    def _reset_effects(self, index: tuple) -> None:
        self._table[index] = 0
        self._variances[index] = self._group_variances[_TABLE_GROUPS[index]].clip(min=0.02)

    def _create_sample(self) -> ClassSample:
        logging_table = self._table.copy()
        for _ in range(INTERVAL):
            self._fit_columns(logging_table, self._turns.returns, temperature=0)
        states = self._states.astype(np.float64)
        gram = states.T @ states + np.eye(STATE_FEATURES)
        propensity_table = np.linalg.solve(gram, states.T @ self._replies).astype(np.float32)
        return ClassSample(
            copy.deepcopy(self._classes), self._table.copy(), logging_table, propensity_table
        )


def _add_later_regrets(turns: TrainingTurns, gains: Floats32) -> Floats32:
    """Return each turn's return-to-go plus what its episode's later replies lost against the best.

    Unlike a one-step backup, this needs only the advantages of later turns, not their values.
    """
    best_count = max(1, round(BEST_FRACTION * gains.shape[1]))
    regrets = np.sort(gains, 1)[:, -best_count:].mean(1).clip(-MAX_REGRET, MAX_REGRET)
    later = compute_returns_to_go(regrets, turns.gamma, turns.episode) - regrets
    return turns.returns + later.astype(np.float32)


def _cluster_units(similarity: Floats32, class_count: int) -> Ints:
    if len(similarity) <= class_count:
        return np.arange(len(similarity))
    return hierarchy.cut_tree(hierarchy.ward(pdist(similarity.clip(min=0))), class_count)[:, 0]


def _move_to_empty_class(classes: Ints, class_count: int, group: Floats32) -> int:
    classes[group > 0] = new_class = int(np.setdiff1d(np.arange(class_count), classes)[0])
    return new_class

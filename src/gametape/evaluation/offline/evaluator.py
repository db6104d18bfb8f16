"""Fitted Q evaluation, on episodes that the policy never saw.

The regression is a Gaussian process, so each estimate is a weighted sum of logged rewards. That
gives its error in two parts: the sampling error of those rewards, and the mismatch between the
weighted logs and the policy's occupancy.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gametape.episode import Episode, Policy
from gametape.evaluation.intervals import Estimate
from gametape.evaluation.offline.coverage import Coverage
from gametape.evaluation.offline.kernel import Kernel
from gametape.evaluation.offline.pair_features import PairFeatures
from gametape.evaluation.offline.sample import EstimateUnavailableError, Sample
from gametape.models.backbone import Backbone
from gametape.tokens.tokenization import tokenize_replies

MAX_OUT_OF_SUPPORT_FRACTION = 0.1
# The limit of two standard errors, in standard deviations of the logged return.
MAX_INTERVAL_HALF_WIDTH = 0.75
# The limit of a policy's distinct replies, as a multiple of `max_turns`. Memory grows with its
# square.
MAX_REPLY_MULTIPLE = 3
# A good policy selects the differences that smoothing removes, so its smoothing errors add up
# instead of cancelling. The noise variance is therefore divided by UNDERSMOOTHING, and the
# remaining mismatch is multiplied by MISMATCH_WEIGHT.
UNDERSMOOTHING, MISMATCH_WEIGHT = 20, 3


@dataclass(frozen=True)
class Occupancy:
    """The state-reply pairs that a policy visits, in relation to the logged pairs."""

    points: Tensor
    visits: Tensor
    """The expected number of visits per episode to each of `points`."""
    weights: Tensor
    """The weight of each logged pair in the approximation of those visits."""
    similarity: Tensor
    """The kernel between each logged pair and all those visits."""


@dataclass(frozen=True)
class Valuation:
    """In standard deviations of the logged return."""

    value: float
    occupancy: Occupancy
    sampling_error: Tensor
    """The contribution of each group of episodes to the error of `value`."""
    mismatch: float
    out_of_support_fraction: float
    """The fraction of the policy's replies that the logs do not support."""
    out_of_support_bound: float
    """The largest change of `value` that those replies could cause."""
    bias_bound: float
    """The additional difference from the logs that is possible through unmodelled features."""


class OfflineEvaluator:
    """`backbone` must hold the clone as its reference adapter. No other model is used."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone, held_out: Iterable[Episode], max_turns: int) -> None:
        self._backbone, self._max_replies = backbone, MAX_REPLY_MULTIPLE * max_turns
        self.sample = logs = Sample(held_out, max_turns)
        turns = tokenize_replies(logs.states[: len(logs.replies)], logs.replies, backbone.chat)
        logged = PairFeatures.from_turns(backbone, turns)
        self._pair_indices = pair = torch.tensor(logged.pair_indices)
        self._counts, self._mean_return = pair.bincount().double(), logs.returns_to_go.mean()

        self._kernel = Kernel(logged.vectors)
        self._points = points = self._kernel.scale_features(logged.vectors)
        means = self._average_by_pair(logs.returns_to_go)
        scatter = pair.bincount((logs.returns_to_go - means[pair]).square())
        self._kernel.fit_hyperparameters(points, means - self._mean_return, self._counts, scatter)
        self._prior = self._kernel(points, points).double()
        self._noise = self._kernel.noise / UNDERSMOOTHING / self._counts
        self._inverse = torch.linalg.inv(self._prior + torch.diag(self._noise))
        self._coverage = Coverage(logged, points)
        self._explained_variance = self._compute_explained_variance(means - self._mean_return)

    @torch.no_grad()
    def evaluate_policy(self, policy: Policy) -> Valuation:
        logs = self.sample
        turns = tokenize_replies(logs.states, policy.reply(logs.states), self._backbone.chat)
        if len(np.unique(turns.last)) > self._max_replies:
            raise EstimateUnavailableError(
                f"the policy has more than {self._max_replies:,} distinct replies, the limit of "
                f"{MAX_REPLY_MULTIPLE} times evaluation.offline_turns"
            )
        features = PairFeatures.from_turns(self._backbone, turns)
        q, occupancy = self._solve_values(
            self._kernel.scale_features(features.vectors), torch.tensor(features.pair_indices)
        )
        value, visits = float(q[logs.initial_states].mean()), occupancy.visits.clamp(min=0)

        new, out_of_support_fraction = self._coverage.measure_fractions(
            features, occupancy.points, visits
        )
        uncovered = max(
            0, out_of_support_fraction - self._coverage.logged_out_of_support_fraction
        ) * float(visits.sum())
        extrapolation = new * (1 / self._explained_variance - 1) * (value - logs.mean)
        extrapolated_value = min(max(value + extrapolation, logs.lowest), logs.highest)
        return Valuation(
            value,
            occupancy,
            sampling_error=self._compute_sampling_error(q, occupancy.weights),
            mismatch=self._compute_mismatch_covariance(occupancy, occupancy),
            out_of_support_fraction=out_of_support_fraction,
            out_of_support_bound=uncovered * (logs.highest - logs.lowest),
            bias_bound=extrapolated_value - value if logs.lowest < value < logs.highest else 0,
        )

    def estimate_return(self, valuation: Valuation) -> Estimate:
        if not valuation.out_of_support_fraction <= MAX_OUT_OF_SUPPORT_FRACTION:
            raise EstimateUnavailableError(
                f"{valuation.out_of_support_fraction:.0%} of the policy's replies are out of the "
                f"logs' support; the limit is {MAX_OUT_OF_SUPPORT_FRACTION:.0%}"
            )
        estimate = self._build_estimate(valuation, valuation.occupancy.weights)
        if not 2 * estimate.error <= MAX_INTERVAL_HALF_WIDTH * self.sample.scale:
            raise EstimateUnavailableError(
                "the logs seldom contain the policy's replies in its states: the interval is "
                f"±{2 * estimate.error:.3g}, and the limit is "
                f"±{MAX_INTERVAL_HALF_WIDTH * self.sample.scale:.3g}"
            )
        return estimate

    def estimate_gain(self, candidate: Valuation, baseline: Valuation) -> Estimate:
        """Shared errors cancel. Raises if either policy has no estimate."""
        self.estimate_return(candidate), self.estimate_return(baseline)
        shared = self._compute_mismatch_covariance(candidate.occupancy, baseline.occupancy)
        difference = replace(
            candidate,
            value=candidate.value - baseline.value,
            sampling_error=candidate.sampling_error - baseline.sampling_error,
            mismatch=candidate.mismatch + baseline.mismatch - 2 * shared,
            out_of_support_bound=math.hypot(
                candidate.out_of_support_bound, baseline.out_of_support_bound
            ),
            bias_bound=candidate.bias_bound - baseline.bias_bound,
        )
        return self._build_estimate(
            difference, candidate.occupancy.weights - baseline.occupancy.weights
        )

    def _compute_explained_variance(self, deviations: Tensor) -> float:
        """Return the leave-one-out explained variance of the pairs' mean returns."""
        inverse = torch.linalg.inv(self._prior + torch.diag(self._kernel.noise / self._counts))
        errors = inverse @ deviations / inverse.diagonal()
        return max(0.01, float(1 - errors.square().sum() / deviations.square().sum()))

    def _solve_values(self, points: Tensor, state_pairs: Tensor) -> tuple[Tensor, Occupancy]:
        """Return the policy's value at each state, given the pair that it produces there."""
        logs, between = self.sample, self._kernel(points, self._points).double()
        smoother = between @ self._inverse
        transition_weights = (logs.next_state >= 0) / self._counts[self._pair_indices]
        steps = torch.stack([state_pairs[logs.next_state], self._pair_indices])
        moves = torch.sparse_coo_tensor(
            steps, transition_weights, smoother.shape, check_invariants=False
        )

        # The values are the regression of their own one-step targets, which is a linear system. A
        # singular system gives a non-finite interval, which `estimate_return` rejects.
        system = (moves.coalesce() @ smoother.T.contiguous()).T.neg_()
        system.diagonal().add_(1)
        factors, pivots, _ = torch.linalg.lu_factor_ex(system)
        immediate = self._mean_return + smoother @ (
            self._average_by_pair(logs.reward) - self._mean_return
        )
        q = torch.linalg.lu_solve(factors, pivots, immediate[:, None])[:, 0]
        starts = state_pairs[logs.initial_states].bincount(minlength=len(q)).double() / len(
            logs.initial_states
        )
        visits = torch.linalg.lu_solve(factors, pivots, starts[None], left=False)[0]
        return q[state_pairs], Occupancy(points, visits, visits @ smoother, visits @ between)

    def _compute_sampling_error(self, q: Tensor, weights: Tensor) -> Tensor:
        logs, pair = self.sample, self._pair_indices
        targets = logs.reward + q[logs.next_state] * (logs.next_state >= 0)
        # Leave-one-out residuals.
        means = self._average_by_pair(targets)
        fitted = means - self._noise * (self._inverse @ (means - self._mean_return))
        leverage = (1 - self._noise * self._inverse.diagonal()) / self._counts
        errors = (targets - fitted[pair]) / (1 - leverage[pair])
        openings = (q[logs.initial_states] - q[logs.initial_states].mean()) / len(
            logs.initial_states
        )
        in_rewards = logs.group.bincount((weights / self._counts)[pair] * errors)
        return in_rewards + logs.group[logs.initial_states].bincount(openings)

    def _compute_mismatch_covariance(self, a: Occupancy, b: Occupancy) -> float:
        """Return the covariance of the errors of approximating `a` and `b` by weighted logs."""
        between = a.visits @ self._kernel(a.points, b.points).double() @ b.visits
        logged = a.weights @ self._prior @ b.weights
        return float(between - a.similarity @ b.weights - b.similarity @ a.weights + logged)

    def _build_estimate(self, valuation: Valuation, weights: Tensor) -> Estimate:
        # A few repeats can agree by chance, so each repeated pair gets one extra noise term.
        repeats = (weights / self._counts)[self._counts > 1].norm() * self._kernel.noise.sqrt()
        bias = math.sqrt(MISMATCH_WEIGHT * abs(valuation.mismatch))
        error = math.hypot(
            valuation.sampling_error.norm(), repeats, bias, valuation.out_of_support_bound / 2
        )
        scale, groups = self.sample.scale, self.sample.groups
        return Estimate(
            valuation.value * scale, error * scale, groups, valuation.bias_bound * scale
        )

    def _average_by_pair(self, per_turn: Tensor) -> Tensor:
        return self._pair_indices.bincount(per_turn) / self._counts

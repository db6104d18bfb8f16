"""Means with 95% Student intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    """The standard error."""
    samples: int
    """The number of independent samples; at least two."""
    bias_bound: float = 0.0
    """Extends the interval upwards if positive, and downwards if negative."""

    @classmethod
    def from_samples(
        cls, values: Sequence[float] | NDArray, groups: ArrayLike | None = None
    ) -> "Estimate":
        """Values of one group, such as both sides of one dialogue, count as a single sample."""
        group = np.unique(range(len(values)) if groups is None else groups, return_inverse=True)[1]
        mean = float(np.mean(values))
        deviations = np.bincount(group, np.subtract(values, mean))
        count = len(deviations)
        variance = count / (count - 1) * float(deviations @ deviations) / len(values) ** 2
        return cls(mean, math.sqrt(variance), count)

    @classmethod
    def from_paired_samples(
        cls, candidate: Sequence[float], baseline: Sequence[float]
    ) -> "Estimate":
        """Estimate the mean difference between two policies that played the same seeds."""
        return cls.from_samples([a - b for a, b in zip(candidate, baseline, strict=True)])

    def subtract_independent(self, other: "Estimate") -> "Estimate":
        """Estimate the difference from an independent estimate."""
        error = math.hypot(self.error, other.error)
        samples = min(self.samples, other.samples)
        return Estimate(self.mean - other.mean, error, samples, self.bias_bound - other.bias_bound)

    def adjust_for_selection(self, candidate_count: int) -> "Estimate":
        """Apply the Bonferroni correction for selecting the best of `candidate_count` estimates."""
        corrected, uncorrected = stdtrit(self.samples - 1, [1 - 0.025 / candidate_count, 0.975])
        return replace(self, error=self.error * float(corrected / uncorrected))

    @property
    def low(self) -> float:
        return self.mean - self._margin + min(self.bias_bound, 0)

    @property
    def high(self) -> float:
        return self.mean + self._margin + max(self.bias_bound, 0)

    @property
    def _margin(self) -> float:
        return float(stdtrit(self.samples - 1, 0.975)) * self.error

    def __str__(self) -> str:
        return f"{self.mean:+.3g} [{self.low:+.3g}, {self.high:+.3g}]"

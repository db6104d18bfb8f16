"""Normalisation of the features that value heads read."""

import math

import torch
from torch import Tensor, nn

from gametape.backends.selection import apply_linear

# The variance limit of a whitened direction, given that each standardised feature has variance 1.
MAX_WHITENED_VARIANCE = 0.3
MAX_WHITENED_DIRECTIONS = 64
MAX_WHITENING_SAMPLES = 20_000


class Standardizer(nn.Module):
    """Removes the large mean of hidden states, which would dominate their differences."""

    mean: Tensor
    spread: Tensor
    """The standard deviation. Saved heads use this name."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit_statistics(self, samples: Tensor) -> None:
        std, mean = torch.std_mean(samples.float(), 0, correction=0)
        # A lower bound avoids amplifying the rounding noise of nearly constant features.
        min_std = 0.02 * mean.abs().clamp(min=float(mean.abs().median())) + 1e-6
        self.mean.copy_(mean)
        self.spread.copy_(std.maximum(min_std))

    @property
    def contrast(self) -> float:
        """The median ratio of standard deviation to absolute mean, capped at 1."""
        return min(1.0, float((self.spread / self.mean.abs()).median()))

    def forward(self, features: Tensor) -> Tensor:
        return (features.to(self.mean) - self.mean).div_(self.spread)


class Whitener(Standardizer):
    """Also scales down the leading principal components.

    In free text they encode wording and position. The features that predict the return have far
    less variance.
    """

    directions: Tensor
    shrinking: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.register_buffer("directions", torch.zeros(width, min(width, MAX_WHITENED_DIRECTIONS)))
        self.register_buffer("shrinking", torch.zeros(self.directions.shape[1]))
        self.register_buffer("gain", torch.ones(()))

    def fit_statistics(self, samples: Tensor) -> None:
        super().fit_statistics(samples)
        subsample = super().forward(samples[:: math.ceil(len(samples) / MAX_WHITENING_SAMPLES)])
        variances, directions = torch.linalg.eigh(subsample.T @ subsample / len(subsample))
        count, variances = len(self.shrinking), variances.clamp(min=0)
        scales = (MAX_WHITENED_VARIANCE / (variances[-count:] + MAX_WHITENED_VARIANCE)).sqrt()
        self.directions.copy_(directions[:, -count:])
        self.shrinking.copy_(1 - scales)
        remaining_variance = variances[:-count].sum() + variances[-count:] @ scales.square()
        self.gain.copy_((len(variances) / remaining_variance.clamp(min=1)).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        standardized = super().forward(features)
        removed_components = apply_linear(standardized, self.directions.T) * self.shrinking
        return self.gain * (standardized - apply_linear(removed_components, self.directions))

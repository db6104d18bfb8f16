"""Ridge regression whose strength is chosen by cross-validation over groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gametape.arrays import Floats, Ints

FOLDS = 5
STRENGTHS = np.logspace(-4, 2, 13)
"""In units of the features' mean variance, times the number of rows."""


@dataclass(frozen=True)
class Ridge:
    weights: Floats
    explained_variance: float
    """Measured on held-out groups."""

    @classmethod
    def fit_cross_validated(cls, x: Floats, y: Floats, groups: Ints) -> Self:
        """`x` and `y` are already centred."""
        fold, penalties = groups % FOLDS, STRENGTHS * (x**2).mean() * len(x) + 1e-12
        gram, cross_product = x.T @ x, x.T @ y
        errors = np.zeros(len(penalties))
        for held_out in (fold == i for i in range(FOLDS)):
            weights = _solve_ridge(
                gram - x[held_out].T @ x[held_out],
                cross_product - x[held_out].T @ y[held_out],
                penalties,
            )
            errors += ((x[held_out] @ weights - y[held_out, None]) ** 2).sum(0)
        best = errors.argmin()
        return cls(
            _solve_ridge(gram, cross_product, penalties)[:, best], float(1 - errors[best] / (y @ y))
        )


def _solve_ridge(gram: Floats, cross_product: Floats, penalties: Floats) -> Floats:
    """Return one column of weights per penalty."""
    variances, directions = np.linalg.eigh(gram)
    return directions @ ((directions.T @ cross_product)[:, None] / (variances[:, None] + penalties))

"""A correction of the values at turns that are likely to end their episode.

The return of an earlier turn includes all the noise that follows it. A model that is regularised
for those turns underfits the final ones, whose text often determines the outcome.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gametape.arrays import Floats32, Ints
from gametape.text_critic.ridge import Matrix, cross_fit_ridge, predict_ridge, select_held_out


@dataclass(frozen=True)
class FinalTurnRidge:
    probability: Floats32
    """The coefficients that predict whether a turn is final."""
    residual: Floats32
    """The coefficients that predict a final turn's residual."""

    @classmethod
    def cross_fit(
        cls, features: Matrix, residuals: Floats32, is_final: np.ndarray, folds: Ints
    ) -> tuple[Self, Floats32]:
        """Also return each turn's correction from models that did not train on its fold."""
        probability, probabilities = cross_fit_ridge(features, is_final.astype(np.float32), folds)
        residual, predictions = cross_fit_ridge(features, residuals, folds, is_final)
        held_out = select_held_out(probabilities.clip(0, 1) * predictions, folds)
        return cls(probability, residual), held_out

    def compute_correction(self, features: Matrix) -> Floats32:
        probabilities = predict_ridge(features, self.probability).clip(0, 1)
        return probabilities * predict_ridge(features, self.residual)

"""Ridge regression on a field's n-grams or its mean embedding, for effects that are diffuse.

scikit-learn is imported on use: that takes a second, and every stage imports this module.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from gametape.arrays import Floats32, Ints
from gametape.text_critic.slots import WORD
from gametape.text_critic.units import Templates

MIN_SENTENCE_COUNT = 3
# In order of decreasing regularisation. The search ends when the held-out error rises.
PENALTIES = (1000.0, 200.0, 40.0, 10.0, 3.0, 1.0, 0.3)

Matrix = Any  # dense or sparse


@dataclass(frozen=True)
class Views:
    """The feature matrices of the ridge regressions, with one row per turn."""

    state: list[Matrix]
    reply: list[Matrix]
    final: list[Matrix]
    """For the corrections of V and of Q at final turns."""


@dataclass(frozen=True)
class Ngrams:
    """The hashed n-grams that the logs repeat, and their inverse document frequencies."""

    columns: Ints
    weights: Floats32

    @classmethod
    def from_templates(cls, templates: Templates) -> Self:
        turns = templates.turns
        sentence_counts = (turns.fields["observation"] + turns.fields["reply"]).sum(0)
        frequencies = sentence_counts @ _hash_ngrams(turns.sentences)
        columns = np.flatnonzero(frequencies >= MIN_SENTENCE_COUNT)
        weights = 1 + np.log((1 + sentence_counts.sum()) / frequencies[columns])
        return cls(columns, weights.astype(np.float32))

    def compute_views(self, templates: Templates) -> Views:
        from sklearn.preprocessing import normalize

        turns = templates.turns
        ngrams = _hash_ngrams(turns.sentences)[:, self.columns]
        # The empty column keeps the matrices valid if no n-gram repeats.
        ngrams = sparse.hstack([ngrams, sparse.csr_array((ngrams.shape[0], 1), dtype=np.float32)])
        tf_idf = {
            field: normalize(
                (rows @ ngrams).log1p().multiply(np.append(self.weights, np.float32(0)))
            )
            for field, rows in turns.fields.items()
        }

        def join_fields(*fields: str) -> Matrix:
            return sparse.hstack([tf_idf[field] for field in fields], "csr") / len(fields) ** 0.5

        def embed_field(field: str) -> Matrix:
            return normalize(turns.fields[field] @ templates.of_sentence @ templates.embeddings)

        return Views(
            state=[
                join_fields("context", "earlier_replies"),
                join_fields("observation", "previous_reply"),
                embed_field("context"),
                embed_field("observation"),
            ],
            reply=[tf_idf["reply"], embed_field("reply")],
            final=[tf_idf["observation"], join_fields("observation", "reply")],
        )


def cross_fit_ridge(
    features: Matrix, targets: Floats32, folds: Ints, mask: np.ndarray | None = None
) -> tuple[Floats32, Floats32]:
    """Choose the penalty by cross-validation, and fit on the rows that `mask` selects.

    Return the coefficients followed by the intercept, and the predictions for all rows of each
    fold's model, which was fitted without that fold.
    """
    from sklearn.linear_model import Ridge

    mask = np.ones(len(folds), bool) if mask is None else mask

    def fit_coefficients(penalty: float, rows: np.ndarray) -> Floats32:
        if not (rows := rows & mask).any():
            return np.zeros(features.shape[1] + 1, np.float32)
        model = Ridge(penalty, solver="sparse_cg", tol=1e-2).fit(features[rows], targets[rows])
        return np.append(model.coef_, model.intercept_).astype(np.float32)

    results: list[tuple[float, float, Floats32]] = []
    for penalty in PENALTIES:
        fits = (fit_coefficients(penalty, folds != fold) for fold in range(folds.max() + 1))
        predictions = np.stack([predict_ridge(features, coefficients) for coefficients in fits])
        error = float(mask @ (select_held_out(predictions, folds) - targets) ** 2)
        if results and error >= results[-1][0]:
            break
        results.append((error, penalty, predictions))
    _, penalty, predictions = results[-1]
    return fit_coefficients(penalty, folds >= 0), predictions


def predict_ridge(features: Matrix, coefficients: Floats32) -> Floats32:
    return features @ coefficients[:-1] + coefficients[-1]


def select_held_out(predictions: Floats32, folds: Ints) -> Floats32:
    """Given predictions [folds, rows], return those of the model that did not train on each row."""
    return predictions[folds, np.arange(len(folds))]


def _list_ngrams(sentence: str) -> list[str]:
    words = WORD.findall(sentence.lower())
    bigrams = [f"{first} {second}" for first, second in pairwise(words)]
    # The first word is often the subject, as in "you get 2 hats".
    return [*words, *bigrams, *(f"{words[0]}: {bigram}" for bigram in bigrams[1:])]


def _hash_ngrams(sentences: list[str]) -> sparse.csr_array:
    from sklearn.feature_extraction.text import HashingVectorizer

    vectorizer = HashingVectorizer(
        analyzer=_list_ngrams, binary=True, norm=None, alternate_sign=False, dtype=np.float32
    )
    return sparse.csr_array(vectorizer.transform([*sentences, ""]))[:-1]

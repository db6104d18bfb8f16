"""Selects the states and replies on which an actor follows the text critic."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gametape.arrays import Floats, Ints, sort_unique
from gametape.methods.job import Job
from gametape.methods.reply_values import ReplyValues
from gametape.tokens.tokenization import tokenize_replies
from gametape.tokens.turns import Turns
from gametape.training.examples import Examples
from gametape.training.settings import FitSettings

HELD_OUT_TURNS = 48
# Episodes are sampled to this multiple of the planned examples. Turns of one episode share a pass.
OVERSAMPLING = 3


@dataclass(frozen=True)
class TextExamples:
    turns: Turns
    """The distinct sampled states, each with a stock reply or with its logged reply."""
    source_rows: Ints
    """The row of each turn in the `ReplyValues`."""
    is_stock: np.ndarray
    train: Examples
    held_out: Examples

    @classmethod
    def from_values(cls, job: Job, values: ReplyValues, beta: float, settings: FitSettings) -> Self:
        """Draw no more turns than `settings` will train on.

        A logged reply is drawn in proportion to its advantage weight. A stock reply is drawn less
        often the more states have it, because the rarer decisions take longer to learn.
        """
        rng, logged = np.random.default_rng(job.seed), values.turns
        weights = values.compute_weights(logged.rows, beta) + 1e-12
        planned_count = math.prod(settings.plan_steps(len(logged)))
        fraction = OVERSAMPLING * planned_count / _compute_effective_size(weights)
        rows = np.flatnonzero(
            np.isin(logged.episode, logged.sample_episodes(fraction, rng).episode)
        )
        if stock := values.select_stock_replies(rows):
            template_ids = [template_id for template_id, _ in stock.values()]
            balance = np.bincount(template_ids)[template_ids].clip(min=len(stock) / 20) ** -0.5
            weights[list(stock)] = balance / balance.mean()

        def draw_rows(split_rows: Ints, count: int) -> Ints:
            if not len(split_rows):
                return split_rows
            count = min(count, math.ceil(_compute_effective_size(weights[split_rows])))
            examples = Examples.from_weighted_rows(
                split_rows, weights[split_rows], logged.episode[split_rows]
            )
            return np.sort(next(examples.sample_batches(count, rng)))

        draws = (
            draw_rows(rows[~logged.held_out[rows]], planned_count),
            draw_rows(rows[logged.held_out[rows]], HELD_OUT_TURNS),
        )
        source_rows = sort_unique(np.concatenate(draws))
        turns = tokenize_replies(
            [values.conversations[row] for row in source_rows],
            [stock[row][1] if row in stock else values.replies[row] for row in source_rows],
            job.backbone.chat,
        )
        turns = replace(
            turns, episode=logged.episode[source_rows], held_out=logged.held_out[source_rows]
        )
        train, held_out = (
            Examples.from_weighted_rows(indices, np.ones(len(indices)), turns.episode[indices])
            for indices in (np.searchsorted(source_rows, split_draws) for split_draws in draws)
        )
        return cls(turns, source_rows, np.isin(source_rows, list(stock)), train, held_out)


def _compute_effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())

"""Runs one training phase, with validation on held-out examples and early stopping."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

import numpy as np

from gametape.arrays import Ints
from gametape.metrics_recorder import MetricsRecorder
from gametape.training.checkpoints import Checkpoints
from gametape.training.objective import Objective
from gametape.training.phase import Phase, get_validation_steps
from gametape.training.settings import FitSettings
from gametape.training.stepper import Stepper, accumulate_terms
from gametape.training.stopping import EarlyStopping

MAX_CURVE_POINTS = 50
# Validation uses a fixed sample of the held-out examples, of at most this many batches.
MAX_VALIDATION_BATCHES = 16

MetricsCallback = Callable[[], Mapping[str, float]]
"""Returns additional metrics to record at each validation. They do not affect training."""


def fit_objective(
    objective: Objective,
    settings: FitSettings,
    *,
    phase: str,
    seed: int,
    journal: MetricsRecorder,
    measure: MetricsCallback | None = None,
    checkpoints: Checkpoints | None = None,
) -> Ints:
    """Train `objective`, and restore the latest weights that had not overfitted.

    Return the rows that the restored weights were trained on.
    """
    is_trained_on = np.zeros(objective.examples.rows.max(initial=0) + 1, bool)
    if not settings.skipped:
        training_phase = Phase(phase, objective.eval(), seed, journal, checkpoints)
        if not training_phase.finished:
            _run_phase(objective, settings, training_phase, measure)
        _, batches = _sample_rows(objective, settings, seed)
        for rows in islice(batches, int(journal.metrics[f"{phase}/kept_step"])):
            is_trained_on[rows] = True
    objective.requires_grad_(False)
    return np.flatnonzero(is_trained_on)


def _run_phase(
    objective: Objective,
    settings: FitSettings,
    phase: Phase,
    metrics_callback: MetricsCallback | None,
) -> None:
    step_count, _ = settings.plan_steps(len(objective.examples))
    held_out, batches = _sample_rows(objective, settings, phase.seed)
    batches = islice(batches, phase.completed_steps, None)
    validation_steps = get_validation_steps(settings.checks, step_count)
    stepper = Stepper(
        objective, phase.name, step_count, settings.learning_rate, settings.weight_decay
    )
    stopping = EarlyStopping(objective, settings.tolerance)

    def run_validation() -> bool:
        """Return whether training should stop."""
        if metrics_callback:
            phase.record_point(metrics_callback())
        if not len(held_out):
            return False
        loss = accumulate_terms(objective, held_out)[objective.monitor]
        phase.record_point({"held_out_loss": loss})
        return stopping.should_stop(phase.completed_steps, loss)

    if not phase.completed_steps:
        run_validation()  # allows restoring the initial weights
    with phase.iterate_steps(step_count, "step", stepper=stepper, stopping=stopping) as steps:
        for step in steps:
            terms = stepper.run_step(next(batches))
            if step % math.ceil(step_count / MAX_CURVE_POINTS) == 0:
                phase.record_point(terms)
            if step in validation_steps:
                stepper.raise_on_failure(terms)
                if run_validation():
                    break

    stepper.close()
    snapshot = stopping.restore_snapshot()
    phase.finish_phase(
        {
            "steps": phase.completed_steps,
            "kept_step": snapshot.step if snapshot else phase.completed_steps,
            "held_out_loss": snapshot.loss if snapshot else None,
        }
    )


def _sample_rows(
    objective: Objective, settings: FitSettings, seed: int
) -> tuple[Ints, Iterator[Ints]]:
    """Return the validation rows, and an iterator over the training batches from step 1."""
    rng, held_out = np.random.default_rng(seed), np.empty(0, np.int64)
    if sample_size := min(MAX_VALIDATION_BATCHES * settings.batch_size, len(objective.held_out)):
        rows = next(objective.held_out.sample_batches(sample_size, rng))
        held_out = rows if objective.get_denominators(rows)[objective.monitor] else held_out
    _, batch_size = settings.plan_steps(len(objective.examples))
    return held_out, objective.examples.sample_batches(batch_size, rng)

"""Cross-fits the class model, with one Markov chain per fold."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gametape.arrays import Floats32, Ints
from gametape.progress import create_progress_bar
from gametape.text_critic.candidates import embed_states, find_candidates
from gametape.text_critic.class_model import ClassSample, score_candidates
from gametape.text_critic.sampler import ClassSampler, TrainingTurns
from gametape.text_critic.units import Templates, UnitCounts, UnitDictionary

CANDIDATE_COUNT = 32
# Each chain first runs without its fold, and then twice on all turns. Each run has a burn-in and a
# number of samples.
FOLD_RUN, SEARCH_RUN, FINAL_RUN = (12, 6), (12, 3), (3, 8)
# The final runs are skipped if held-out advantages correlate less with the returns, in standard
# errors. The stack will then give them almost no weight.
MIN_CORRELATION = 2.0


@dataclass(frozen=True)
class ClassFit:
    samples: list[ClassSample]
    candidates: Ints
    held_out_values: Floats32
    """[3, turns]: V, the advantage, and Q relative to the mean of the turn's `candidates`."""


def cross_fit_classes(
    dictionary: UnitDictionary,
    templates: Templates,
    episode_ids: Ints,
    targets: Floats32,
    folds: Ints,
    gamma: float,
    rng: np.random.Generator,
) -> ClassFit:
    counts, soft_counts = (dictionary.count_units(templates, soft=soft) for soft in (False, True))
    states = embed_states(counts, len(dictionary.reply_units.centroids))
    similarities = dictionary.compute_similarities()

    def select_turns(rows: Ints) -> TrainingTurns:
        candidates = find_candidates(states[rows], CANDIDATE_COUNT, rng)
        return TrainingTurns(counts[rows], episode_ids[rows], targets[rows], candidates, gamma)

    all_turns = select_turns(np.arange(len(counts)))
    samplers = [ClassSampler(similarities, rng) for _ in range(folds.max() + 1)]
    samples, values = list[ClassSample](), np.zeros((3, len(counts)), np.float32)
    with create_progress_bar("text critic", 2 * len(samplers), "chain") as progress_bar:
        for fold, sampler in enumerate(samplers):
            rows = np.flatnonzero(folds == fold)
            for sample in sampler.run_chain(select_turns(np.flatnonzero(folds != fold)), *FOLD_RUN):
                sample_values = _evaluate_sample(sample, soft_counts, rows, all_turns.candidates)
                values[:, rows] += sample_values / FOLD_RUN[1]
                samples.append(sample)
            progress_bar.update()
        products = values[2] * (targets - values[0])
        if products.sum() > MIN_CORRELATION * np.linalg.norm(products):
            errors = []
            for sampler in samplers:
                errors.append(_measure_error(sampler.run_chain(all_turns, *SEARCH_RUN), all_turns))
                progress_bar.update()
            # A chain can miss a class for a long time, so the best one replaces the worst.
            samplers[int(np.argmax(errors))] = samplers[int(np.argmin(errors))].copy_chain()
            samples = [s for sampler in samplers for s in sampler.run_chain(all_turns, *FINAL_RUN)]
    return ClassFit(samples, all_turns.candidates, values)


def _measure_error(samples: Iterable[ClassSample], turns: TrainingTurns) -> float:
    q_values = (sample.compute_logging_values(turns.counts).sum(0) for sample in samples)
    return float(np.mean([(q - turns.returns) ** 2 for q in q_values]))


def _evaluate_sample(
    sample: ClassSample, counts: UnitCounts, rows: Ints, candidates: Ints
) -> Floats32:
    row_counts, replies = counts[rows], sample.classes.compute_reply_features(counts)
    effects = sample.classes.compute_state_features(row_counts) @ sample.logging_table
    contrast = (effects * replies[rows]).sum(1)
    contrast -= score_candidates(effects, replies, candidates[rows]).mean(1)
    return np.vstack([sample.compute_logging_values(row_counts), contrast])

"""Behaviour cloning, on all episodes or on those with the highest returns."""

import math

import numpy as np

from gametape.arrays import sort_unique
from gametape.methods.imitation import Imitation, create_episode_examples, fit_imitation
from gametape.methods.job import Job
from gametape.methods.selection import BestWeightsTracker
from gametape.methods.settings import FilteredSftSettings, SftSettings
from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.tokens.turns import Turns


def train_sft(job: Job, settings: SftSettings = SftSettings()) -> None:
    """Train the clone, and store it as both the policy adapter and the reference adapter.

    It is trained on every turn, labelled or not, unless `settings.top_share` is set.
    """
    turns, top_fraction = job.turns, settings.top_share
    job.backbone.adapters.create_adapter(POLICY, job.seed)
    mask = mask_top_episodes(turns, top_fraction) if top_fraction else np.ones(len(turns), bool)
    objective = Imitation(job.backbone, turns, *create_episode_examples(turns, mask))
    fit_imitation(job, objective, settings.fit)
    job.backbone.adapters.copy_adapter(POLICY, REFERENCE)
    job.record_result("sft")


def train_filtered_sft(job: Job, settings: FilteredSftSettings = FilteredSftSettings()) -> None:
    """Train the policy adapter from the clone, on the episodes with the highest returns.

    With a simulator, `settings.other_top_shares` are trained too, and the adapter with the highest
    validation return is kept; the last of a tie. If the job's critic has found no signal, the
    highest returns are noise, and the policy stays at the clone.
    """
    backbone, turns = job.backbone, job.turns
    if job.critic and job.critic.lacks_signal:
        backbone.adapters.copy_adapter(REFERENCE, POLICY)
        job.record_result("filtered_sft")
        return

    def train_on_top_episodes(top_fraction: float, phase: str) -> Imitation:
        backbone.adapters.copy_adapter(REFERENCE, POLICY)
        examples = create_episode_examples(turns, mask_top_episodes(turns, top_fraction))
        objective = Imitation(backbone, turns, *examples)
        fit_imitation(job, objective, settings.fit, phase)
        return objective

    objective = train_on_top_episodes(settings.top_share, "policy")
    if job.simulator and settings.other_top_shares:
        tracker = BestWeightsTracker(objective.adapter)
        fractions = [settings.top_share, *settings.other_top_shares]
        for index, fraction in enumerate(fractions):
            if index:
                train_on_top_episodes(fraction, f"policy_top_{fraction:g}")
            mean_return = job.simulator.measure_validation_return(backbone, turns.longest_reply)
            metric_name = f"top_share_{fraction:g}"
            job.journal.record_metrics("validation_return", {metric_name: mean_return})
            tracker.record_candidate(index, mean_return)
        if best := tracker.restore_best():
            job.journal.record_metrics("chosen", {"top_share": fractions[best.index]})
    job.record_result("filtered_sft")


def mask_top_episodes(turns: Turns, top_fraction: float) -> np.ndarray:
    """Return, for each turn, whether its episode's return is in the top `top_fraction`.

    Episodes that tie with the threshold are included, unless it is the lowest training return.
    """
    returns = np.bincount(turns.episode, turns.reward)
    train_returns = np.sort(returns[sort_unique(turns.episode[turns.labelled & ~turns.held_out])])
    threshold = train_returns[-math.ceil(top_fraction * len(train_returns))]
    # With rare successes the threshold is the failures' return, and including ties filters nothing.
    exclude_ties = top_fraction < 1 and threshold == train_returns[0] < train_returns[-1]
    is_top = returns > threshold if exclude_ties else returns >= threshold
    return is_top[turns.episode]

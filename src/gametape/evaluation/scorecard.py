"""The metrics that are reported for each policy."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from gametape.envs.arena import Arena
from gametape.envs.match import count_invalid_moves
from gametape.episode import Policy
from gametape.evaluation.intervals import Estimate
from gametape.evaluation.offline.evaluator import OfflineEvaluator
from gametape.evaluation.offline.sample import EstimateUnavailableError
from gametape.evaluation.returns import LOGS, OFFLINE, SIMULATOR, estimate_logged_return
from gametape.evaluation.settings import EvaluationSettings
from gametape.models.adapters.handle import POLICY
from gametape.models.backbone import Backbone
from gametape.models.values.features import LiveFeatures
from gametape.progress import create_progress_bar
from gametape.tokens.turns import Turns

Score = dict[str, Any]


def score_logs(episodes: Path) -> Score:
    estimate = estimate_logged_return(episodes)
    return (
        create_score(estimate, LOGS)
        if estimate
        else create_unavailable_score("fewer than two groups are labelled")
    )


def score_play(policy: Policy | None, arena: Arena, settings: EvaluationSettings) -> Score:
    """Measure the return on the test seeds, and on the validation seeds that select the method."""
    count = settings.episodes
    episodes = arena.play(policy, [*settings.test_seeds, *settings.validation_seeds])
    returns = [episode.episode_return for episode in episodes]
    score = create_score(Estimate.from_samples(returns[:count]), SIMULATOR)
    score["validation_return"] = float(np.mean(returns[count:]))
    if arena.task.roles:
        moves = sum(len(episode.turns) for episode in episodes[:count])
        score["invalid_share"] = sum(map(count_invalid_moves, episodes[:count])) / (moves or 1)
    return score


def score_offline(policy: Policy, evaluator: OfflineEvaluator) -> Score:
    try:
        valuation = evaluator.evaluate_policy(policy)
        return create_score(evaluator.estimate_return(valuation), OFFLINE) | {
            "outside_logs": valuation.out_of_support_fraction
        }
    except EstimateUnavailableError as error:
        return create_unavailable_score(str(error))


@torch.no_grad()
def compute_held_out_loss(backbone: Backbone, turns: Turns) -> float | None:
    """Return the policy adapter's cross-entropy per logged reply token."""
    if not len(turns):
        return None
    features = LiveFeatures(backbone, backbone.adapters.get_handle(POLICY), turns.tree)
    groups = features.split_batches(turns.last)
    total = 0.0
    with create_progress_bar("held-out loss", len(groups), "batch") as bar:
        for rows in groups:
            total -= float(features.compute_action_log_probs(turns.get_actions(rows)).sum())
            bar.update()
    return total / float(turns.get_reply_lengths(np.arange(len(turns))).sum())


def create_score(estimate: Estimate, evidence: str) -> Score:
    return {
        "return": estimate.mean,
        "low": estimate.low,
        "high": estimate.high,
        "evidence": evidence,
    }


def create_unavailable_score(reason: str) -> Score:
    return {"return": None, "low": None, "high": None, "reason": reason}

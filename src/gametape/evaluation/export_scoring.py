"""Scores exports after reloading them from disk."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gametape.envs.arena import Arena
from gametape.episode import Conversation, Policy, Splits
from gametape.evaluation.drift import Drift
from gametape.evaluation.offline.evaluator import OfflineEvaluator
from gametape.evaluation.offline.sample import EstimateUnavailableError
from gametape.evaluation.scorecard import (
    Score,
    compute_held_out_loss,
    create_unavailable_score,
    score_offline,
    score_play,
)
from gametape.evaluation.settings import EvaluationSettings
from gametape.evaluation.user_rollouts import SimulatedUserEvaluator
from gametape.export.manifest import ADAPTER
from gametape.logs.store import load_episodes
from gametape.models.adapters.handle import REFERENCE
from gametape.models.backbone import Backbone
from gametape.release.loading import Export
from gametape.tokens.tokenization import tokenize_episodes

ReturnScorer = Callable[[Policy], Score]


def load_clone(directory: Path) -> Backbone:
    """Return the backbone of the `sft` export in `directory`, with the clone as its reference."""
    backbone = Export(directory).backbone
    backbone.adapters.load_adapter(REFERENCE, directory / ADAPTER)
    return backbone


def create_return_scorer(
    clone: Backbone, episodes_directory: Path, arena: Arena | None, settings: EvaluationSettings
) -> ReturnScorer:
    """Score in the simulator if there is one, and otherwise offline on the test split."""
    if arena:
        return lambda policy: score_play(policy, arena, settings)
    try:
        evaluator = OfflineEvaluator(
            clone, load_episodes(episodes_directory, "test"), settings.offline_turns
        )
    except EstimateUnavailableError as error:
        score = create_unavailable_score(str(error))
        return lambda _: dict(score)
    return lambda policy: score_offline(policy, evaluator)


def add_user_rollouts(
    score_return: ReturnScorer, user_evaluators: Mapping[str, SimulatedUserEvaluator]
) -> ReturnScorer:
    def score_policy(policy: Policy) -> Score:
        return score_return(policy) | {
            f"with_{user}_{key}": value
            for user, evaluator in user_evaluators.items()
            for key, value in evaluator.score_policy(policy).items()
        }

    return score_policy


def score_roles(
    directory: Path, clone: Backbone, arena: Arena, settings: EvaluationSettings, seed: int
) -> dict[str, Score]:
    """Score the scripted player and the export of each role."""
    scores = {}
    for role in arena.task.roles:
        export, role_arena = Export(directory / role, clone), arena.with_role(role)
        scores[f"scripted_{role}"] = score_play(None, role_arena, settings)
        policy = export.policy(seed=seed)
        scores[export.manifest.method] = (
            score_play(policy, role_arena, settings) | policy.truncation_counts
        )
    return scores


def score_unquantised(
    directory: Path, clone: Backbone, score_return: ReturnScorer, seed: int
) -> Score:
    """Score an adapter on the original weights, as vLLM would serve it, if they fit in memory."""
    if clone.settings.quantization == "none" or not clone.loader.can_copy_weights(
        clone.adapters.base_model
    ):
        return {}
    export = Export(directory, clone)
    export.backbone = Backbone(clone.settings.model_copy(update={"quantization": "none"}))
    score = score_return(export.policy(seed=seed))
    return {f"unquantised_{key}": score[key] for key in ("return", "low", "high")}


def score_exports(
    directories: Sequence[Path],
    clone: Backbone,
    episodes_directory: Path,
    score_return: ReturnScorer,
    conversations: Sequence[Conversation],
    seed: int,
) -> tuple[dict[str, Score], dict[str, list[str]]]:
    """Return the score of each variant of each export, and its replies to `conversations`."""
    turns = tokenize_episodes(Splits([], load_episodes(episodes_directory, "test")), clone.chat)
    drift = Drift(clone, turns) if len(turns) else None
    scores, replies = {}, {}
    for export in (Export(directory, clone) for directory in directories):
        for name, variant in export.manifest.policies.items():
            policy = export.policy(variant, seed=seed)
            scores[name] = score = score_return(policy) | policy.truncation_counts
            replies[name] = policy.reply(conversations)
            if variant == "plain":
                score["held_out_loss"] = compute_held_out_loss(clone, turns)
                score["drift"] = drift and drift.measure_divergence()
                score |= {
                    f"held_out_{key}": count
                    for key, count in turns.truncation_counts.items()
                    if count
                }
    return scores, replies

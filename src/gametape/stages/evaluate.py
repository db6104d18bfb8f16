"""The `evaluate` stage: scores the exports and critic on held-out data, and writes the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from gametape.envs.arena import Arena
from gametape.episode import Conversation, Episode
from gametape.evaluation import export_scoring
from gametape.evaluation.credit import assign_credit
from gametape.evaluation.critic_quality import MAX_EPISODES, measure_critic_quality
from gametape.evaluation.report import sample_turns, write_report
from gametape.evaluation.scorecard import Score, score_logs, score_play
from gametape.evaluation.settings import EvaluationSettings
from gametape.export.manifest import SELFPLAY
from gametape.jsonfile import read_json, write_json
from gametape.logs.store import load_episodes
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.pipeline import paths
from gametape.pipeline.factories.arena import create_arena
from gametape.pipeline.factories.user_evaluators import create_user_evaluators
from gametape.pipeline.runtime.stage_context import StageContext, TrackedStageContext, open_stage
from gametape.release.gate import select_method
from gametape.selfplay.league_state import LeagueState

_EPISODES_DIRECTORY = paths.REWARDS / paths.EPISODES
_REPORT_PATH = paths.EVALUATION / paths.REPORT


@dataclass(frozen=True)
class _Inputs:
    settings: EvaluationSettings
    arena: Arena | None
    methods: Sequence[str]
    seed: int
    backbone: Backbone
    """The base model, with the behaviour clone as its reference adapter."""
    test_episodes: Sequence[Episode]
    league: LeagueState | None


def run_stage() -> None:
    with open_stage("evaluate") as stage:
        inputs = _load_inputs(stage)

        critic = Critic.load(paths.CRITIC / paths.MODEL, inputs.backbone)
        credits = list(assign_credit(critic, inputs.test_episodes))
        gamma = read_json(paths.REWARDS / paths.SCALE)["gamma"]
        critic_metrics = measure_critic_quality(credits, gamma)

        turns = sample_turns(inputs.test_episodes)
        prompts = [episode.get_conversation_before(index) for episode, index in turns]
        method_scores, replies = _score_methods(stage, inputs, prompts)
        scores = {"logs": score_logs(_EPISODES_DIRECTORY)} | method_scores
        scores |= _score_optimal_policy(inputs) | _score_roles(inputs)

        _write_metrics(scores, critic_metrics)
        directories = [paths.SFT, paths.CRITIC, *(paths.TRAIN / name for name in inputs.methods)]
        curves = {directory.name: directory / paths.CURVES for directory in directories}
        write_report(
            _REPORT_PATH,
            scores,
            critic_metrics,
            curves,
            turns,
            replies,
            credits,
            inputs.league,
            critic.assessment,
        )
        _log_results(stage, inputs.settings, scores, critic_metrics)


def _load_inputs(stage: StageContext) -> _Inputs:
    has_league = bool(stage.read_section("selfplay", list[str]))
    return _Inputs(
        settings=stage.read_section("evaluation", EvaluationSettings),
        arena=create_arena(stage),
        methods=stage.read_section("methods", list[str]),
        seed=stage.read_section("seed", int),
        backbone=export_scoring.load_clone(paths.EXPORT / "sft"),
        test_episodes=list(islice(load_episodes(_EPISODES_DIRECTORY, "test"), MAX_EPISODES)),
        league=LeagueState.load(paths.TRAIN / SELFPLAY) if has_league else None,
    )


def _score_methods(
    stage: StageContext, inputs: _Inputs, prompts: Sequence[Conversation]
) -> tuple[dict[str, Score], dict[str, list[str]]]:
    """Return the scores of the clone's and the methods' policies, and their replies to `prompts`.

    The best method is also scored on the unquantised base model.
    """
    backbone, settings, seed = inputs.backbone, inputs.settings, inputs.seed
    user_evaluators = create_user_evaluators(
        stage, backbone, inputs.test_episodes[: settings.simulated_episodes]
    )
    return_scorer = export_scoring.create_return_scorer(
        backbone, _EPISODES_DIRECTORY, inputs.arena, settings
    )
    scorer = export_scoring.add_user_rollouts(return_scorer, user_evaluators)
    directories = [paths.EXPORT / name for name in ["sft", *inputs.methods]]
    scores, replies = export_scoring.score_exports(
        directories, backbone, _EPISODES_DIRECTORY, scorer, prompts, seed
    )
    if inputs.methods:
        best_method, _ = select_method(scores, inputs.methods)
        scores[best_method] |= export_scoring.score_unquantised(
            paths.EXPORT / best_method, backbone, return_scorer, seed
        )
    return scores, replies


def _score_optimal_policy(inputs: _Inputs) -> dict[str, Score]:
    if inputs.arena and (policy := inputs.arena.task.create_env(0).optimal_policy()):
        return {"optimal": score_play(policy, inputs.arena, inputs.settings)}
    return {}


def _score_roles(inputs: _Inputs) -> dict[str, Score]:
    if not (inputs.arena and inputs.league):
        return {}
    return export_scoring.score_roles(
        paths.EXPORT / SELFPLAY, inputs.backbone, inputs.arena, inputs.settings, inputs.seed
    )


def _write_metrics(scores: Mapping[str, Score], critic_metrics: Mapping[str, Any]) -> None:
    returns = [{"policy": policy, "return": score["return"]} for policy, score in scores.items()]
    write_json(paths.EVALUATION / paths.METRICS, scores)
    write_json(paths.EVALUATION / "critic.json", critic_metrics)
    write_json(paths.EVALUATION / "returns.json", returns)


def _log_results(
    stage: TrackedStageContext,
    settings: EvaluationSettings,
    scores: Mapping[str, Score],
    critic_metrics: Mapping[str, Mapping[str, Any]],
) -> None:
    stage.run.log_metrics(
        {
            f"critic/{group}/{name}": value
            for group, metrics in critic_metrics.items()
            for name, value in metrics.items()
        }
    )
    if settings.track_report:
        stage.run.log_file(_REPORT_PATH)
    stage.log_policy_results(scores)

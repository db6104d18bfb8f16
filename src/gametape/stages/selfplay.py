"""The `selfplay@league` stage: trains both roles of a game, and distils their final mixtures."""

from collections.abc import Sequence

from gametape import distributed
from gametape.envs.task import Task
from gametape.export.manifest import ADAPTER, SELFPLAY
from gametape.export.training_output import save_training_output
from gametape.jsonfile import write_json
from gametape.methods.job import Job
from gametape.methods.settings import ArcherSettings, CriticSettings, IlqlSettings
from gametape.metrics_recorder import format_metrics
from gametape.models.adapters.handle import POLICY
from gametape.models.backbone import Backbone
from gametape.pipeline import paths
from gametape.pipeline.factories.arena import create_arena
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.pipeline.runtime.metrics_writer import write_csv
from gametape.selfplay.exploitability import measure_adapters
from gametape.selfplay.league import get_final_adapter_name, train_league
from gametape.selfplay.league_state import LeagueState
from gametape.selfplay.match_runner import SCRIPTED
from gametape.selfplay.response import Learner
from gametape.selfplay.settings import LeagueSettings
from gametape.stages.league_opponents import load_opponents
from gametape.stages.training import create_job

_POLICIES_DIRECTORY = paths.TRAIN / SELFPLAY
_POOL_DIRECTORY = paths.SELFPLAY / "pool"
_PAYOFFS_DIRECTORY = paths.SELFPLAY / "payoffs"


def run_stage() -> None:
    run_training_stage("selfplay@league", _train_roles)


def _train_roles(stage: TrainingStageContext) -> None:
    settings, arena = stage.read_section("league", LeagueSettings), create_arena(stage)
    assert arena, "the `check` stage requires env.name for self-play"
    archer = stage.read_section("archer", ArcherSettings)
    ilql = stage.read_section("ilql", IlqlSettings)
    critic = stage.read_section("critic", CriticSettings)
    learner = Learner(critic, archer if settings.method == "archer" else ilql)
    job = create_job(stage)

    state = train_league(job, arena, settings, learner, load_opponents(settings, job.backbone))

    distributed.exit_secondary_ranks()
    _save_pool(job.backbone, state)
    _save_final_policies(job, arena.task.roles)
    state.save(_POLICIES_DIRECTORY)
    _write_plots(state)
    metrics = _compute_final_metrics(job.backbone, arena.task, state)
    write_json(paths.SELFPLAY / paths.METRICS, metrics)
    stage.run.log_metrics(stage.recorder.metrics | metrics)
    print(f"  final: {format_metrics(metrics)}")
    for directory in (_POLICIES_DIRECTORY, _PAYOFFS_DIRECTORY):
        stage.run.log_directory(directory)


def _save_pool(backbone: Backbone, state: LeagueState) -> None:
    _POOL_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for name in {name for pool in state.pools for name in pool} - {SCRIPTED}:
        backbone.adapters.save_adapter(backbone.adapters.get_handle(name), _POOL_DIRECTORY / name)


def _save_final_policies(job: Job, roles: Sequence[str]) -> None:
    for role in roles:
        name, directory = get_final_adapter_name(role), _POLICIES_DIRECTORY / role
        job.backbone.adapters.copy_adapter(name, POLICY)
        save_training_output(directory, f"{SELFPLAY}_{role}", job.backbone, job.turns, role=role)
        # Reloaded, so that the final metrics describe the weights as they were saved.
        job.backbone.adapters.load_adapter(name, directory / ADAPTER)


def _compute_final_metrics(backbone: Backbone, task: Task, state: LeagueState) -> dict[str, float]:
    metrics: dict[str, float] = {"generations": len(state.generations)}
    if solver := task.create_game(0).solver():
        adapter_names = [get_final_adapter_name(role) for role in task.roles]
        metrics |= measure_adapters(solver, backbone, adapter_names)
        metrics["mixture_exploitability"] = state.generations[-1]["exploitability"]
    return metrics


def _write_plots(state: LeagueState) -> None:
    curves_directory = paths.SELFPLAY / paths.CURVES
    curves_directory.mkdir(exist_ok=True)
    for name in state.metric_names:
        write_csv(curves_directory / f"{name}.csv", ("generation", "value"), state.get_curve(name))
    for role, matrix in zip(state.roles, state.payoff_matrix, strict=True):
        entries = [
            (row, column, payoff)
            for row, payoffs in zip(state.pools[0], matrix.tolist(), strict=True)
            for column, payoff in zip(state.pools[1], payoffs, strict=True)
        ]
        write_csv(_PAYOFFS_DIRECTORY / f"{role}.csv", ("row", "column", "payoff"), entries)

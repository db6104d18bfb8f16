"""The inputs and outputs that the training stages have in common."""

from functools import partial
from pathlib import Path

from gametape import distributed
from gametape.envs.arena import Arena
from gametape.envs.task import Task
from gametape.export.manifest import ADAPTER
from gametape.export.training_output import save_training_output
from gametape.jsonfile import read_json
from gametape.logs.store import load_splits
from gametape.methods.job import Job
from gametape.methods.simulator import Simulator
from gametape.models.adapters.handle import REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.models.settings import ModelSettings
from gametape.models.values.guidance import Guide
from gametape.pipeline import paths
from gametape.pipeline.config.encoding import decode_settings
from gametape.pipeline.config.play import PlaySettings
from gametape.pipeline.factories.labeller import create_labeller
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext
from gametape.pipeline.runtime.metrics_writer import write_curves
from gametape.pipeline.runtime.stage_context import StageContext
from gametape.tokens.store import load_turns


def load_backbone(stage: StageContext) -> Backbone:
    backbone = Backbone(stage.read_section("model", ModelSettings))
    stage.run.log_tags({"device": backbone.device.type, "precision": str(backbone.dtype)})
    return backbone


def create_job(stage: TrainingStageContext) -> Job:
    """Return a job on the tokenised logs, with the behaviour clone as its reference adapter."""
    backbone, reward_scale = load_backbone(stage), read_json(paths.REWARDS / paths.SCALE)
    backbone.adapters.load_adapter(REFERENCE, paths.SFT / paths.MODEL / ADAPTER)
    return Job(
        backbone,
        load_turns(paths.TOKENIZE / paths.TURNS),
        scale=reward_scale["scale"],
        gamma=reward_scale["gamma"],
        seed=stage.read_section("seed", int),
        simulator=_create_simulator(stage),
        journal=stage.recorder,
        checkpoints=stage.checkpoints,
        load_episodes=partial(load_splits, paths.REWARDS / paths.EPISODES),
    )


def load_critic(job: Job) -> Critic:
    """Load the pretrained critic, and its adapter onto `job.backbone`."""
    critic = Critic.load(paths.CRITIC / paths.MODEL, job.backbone)
    if critic.text:
        critic.text.encoder.load_cache(paths.CRITIC / paths.EMBEDDINGS)
    return job.record_critic(critic)


def finish_method(
    stage: StageContext,
    method: str,
    job: Job,
    values: Critic | Guide | None = None,
    best_of: int | None = None,
) -> None:
    """Exit the secondary ranks, and write `method`'s policy, `values` and metrics."""
    distributed.exit_secondary_ranks()
    output_directory = paths.TRAIN / method
    save_training_output(
        output_directory / paths.MODEL, method, job.backbone, job.turns, values, best_of=best_of
    )
    finish_stage(stage, output_directory)


def finish_stage(stage: StageContext, output_directory: Path) -> None:
    """Write the metrics and curves, and log the model in `output_directory` to MLflow."""
    stage.report_metrics(output_directory)
    write_curves(output_directory, stage.recorder.points)
    stage.run.log_directory(output_directory / paths.MODEL)


def _create_simulator(stage: StageContext) -> Simulator | None:
    if "play" not in (fingerprint := stage.load_fingerprint()):
        return None
    play = PlaySettings.model_validate(decode_settings(fingerprint["play"]))
    arena = Arena(Task(play.env), create_labeller(stage, play.rewards))
    return Simulator(arena, play.decoding, play.episodes)

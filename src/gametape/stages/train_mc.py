"""The `train@mc` stage: fits Monte-Carlo token values, and distils the guided policy."""

from gametape.methods.ilql import train_mc
from gametape.methods.settings import McSettings
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.stages.training import create_job, finish_method, load_critic


def run_stage() -> None:
    run_training_stage("train@mc", _train_policy)


def _train_policy(stage: TrainingStageContext) -> None:
    settings, job = stage.read_section("mc", McSettings), create_job(stage)
    load_critic(job)  # for its adapter, which the token-value heads read

    guide = train_mc(job, settings)

    finish_method(stage, "mc", job, guide)

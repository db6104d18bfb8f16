"""The `train@ilql` stage: fits token values, and distils the guided policy."""

from gametape.methods.ilql import train_ilql
from gametape.methods.settings import IlqlSettings
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.stages.training import create_job, finish_method, load_critic


def run_stage() -> None:
    run_training_stage("train@ilql", _train_policy)


def _train_policy(stage: TrainingStageContext) -> None:
    settings, job = stage.read_section("ilql", IlqlSettings), create_job(stage)
    load_critic(job)  # for its text critic, or its adapter, which the token-value heads read

    guide = train_ilql(job, settings)

    finish_method(stage, "ilql", job, guide)

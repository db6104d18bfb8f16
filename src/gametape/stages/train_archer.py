"""The `train@archer` stage: bootstraps turn values, and trains the actor on their advantages."""

from gametape.methods.archer import train_archer
from gametape.methods.settings import ArcherSettings
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.stages.training import create_job, finish_method, load_critic


def run_stage() -> None:
    run_training_stage("train@archer", _train_policy)


def _train_policy(stage: TrainingStageContext) -> None:
    settings, job = stage.read_section("archer", ArcherSettings), create_job(stage)

    critic = train_archer(job, load_critic(job), settings)

    finish_method(stage, "archer", job, critic, best_of=settings.best_of)

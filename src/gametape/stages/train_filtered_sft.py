"""The `train@filtered_sft` stage: continues cloning, on the episodes with the highest returns."""

from gametape.methods.settings import FilteredSftSettings
from gametape.methods.sft import train_filtered_sft
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.stages.training import create_job, finish_method, load_critic


def run_stage() -> None:
    run_training_stage("train@filtered_sft", _train_policy)


def _train_policy(stage: TrainingStageContext) -> None:
    settings, job = stage.read_section("filtered_sft", FilteredSftSettings), create_job(stage)
    load_critic(job)  # for whether the logs have a signal

    train_filtered_sft(job, settings)

    finish_method(stage, "filtered_sft", job)

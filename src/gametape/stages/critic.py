"""The `critic` stage: pretrains the critic adapter and its value heads on Monte-Carlo returns."""

from safetensors.numpy import save_file

from gametape import distributed
from gametape.methods.critic import train_critic
from gametape.methods.settings import CriticSettings
from gametape.pipeline import paths
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.stages.training import create_job, finish_stage


def run_stage() -> None:
    run_training_stage("critic", _pretrain_critic)


def _pretrain_critic(stage: TrainingStageContext) -> None:
    settings, job = stage.read_section("critic", CriticSettings), create_job(stage)

    critic = train_critic(job, settings)

    distributed.exit_secondary_ranks()
    critic.save(paths.CRITIC / paths.MODEL)
    if critic.text:
        critic.text.encoder.save_cache(paths.CRITIC / paths.EMBEDDINGS)
    else:  # DVC requires every declared output
        save_file({}, paths.CRITIC / paths.EMBEDDINGS)
    finish_stage(stage, paths.CRITIC)

"""The `user@clone` stage: trains a simulated user on the user's messages in the logs."""

from gametape.episode import Splits
from gametape.evaluation.user_simulator import create_user_episode
from gametape.logs.store import load_episodes
from gametape.methods.job import Job
from gametape.methods.settings import SftSettings
from gametape.methods.sft import train_sft
from gametape.pipeline import paths
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.stages.training import finish_method, load_backbone
from gametape.tokens.tokenization import tokenize_episodes
from gametape.training.settings import FitSettings


def run_stage() -> None:
    run_training_stage("user@clone", _train_user)


def _train_user(stage: TrainingStageContext) -> None:
    seed, fit = stage.read_section("seed", int), stage.read_section("user_clone", FitSettings)
    backbone = load_backbone(stage)
    train, validation = (
        map(create_user_episode, load_episodes(paths.REWARDS / paths.EPISODES, split))
        for split in ("train", "validation")
    )
    turns = tokenize_episodes(Splits(train, validation), backbone.chat, paths.OUTPUTS)
    job = Job(backbone, turns, seed=seed, journal=stage.recorder, checkpoints=stage.checkpoints)

    train_sft(job, SftSettings(fit=fit))

    finish_method(stage, "user_clone", job)

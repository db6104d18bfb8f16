"""The `sft` stage: trains the behaviour clone, which is the baseline and every adapter's start."""

from gametape import distributed
from gametape.export.training_output import save_training_output
from gametape.methods.job import Job
from gametape.methods.settings import SftSettings
from gametape.methods.sft import train_sft
from gametape.pipeline import paths
from gametape.pipeline.runtime.distributed_stage import TrainingStageContext, run_training_stage
from gametape.stages.training import finish_stage, load_backbone
from gametape.tokens.store import load_turns


def run_stage() -> None:
    run_training_stage("sft", _train_clone)


def _train_clone(stage: TrainingStageContext) -> None:
    seed, settings = stage.read_section("seed", int), stage.read_section("sft", SftSettings)
    backbone, turns = load_backbone(stage), load_turns(paths.TOKENIZE / paths.TURNS)
    job = Job(backbone, turns, seed=seed, journal=stage.recorder, checkpoints=stage.checkpoints)

    train_sft(job, settings)

    distributed.exit_secondary_ranks()
    save_training_output(paths.SFT / paths.MODEL, "sft", backbone, turns)
    finish_stage(stage, paths.SFT)

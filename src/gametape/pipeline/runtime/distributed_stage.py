"""Runs a training stage as a single process, as the launcher of several ranks, or as a rank."""

import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

from gametape import distributed
from gametape.errors import (
    GametapeError,
    exit_on_error,
    translate_disk_full,
    translate_out_of_memory,
)
from gametape.pipeline.config.params import validate_settings
from gametape.pipeline.config.resolved_file import get_setting
from gametape.pipeline.runtime import launcher
from gametape.pipeline.runtime.resume import StageAttempt
from gametape.pipeline.runtime.stage_context import StageContext, track_stage
from gametape.tracking.connection import configure_tracking_store
from gametape.tracking.run import Run
from gametape.training.checkpoints import Checkpoints
from gametape.training.settings import CheckpointSettings, DistributedSettings

MEMORY_ADVICE = (
    "lower model.micro_batch_tokens, or set model.activation_checkpointing. A conversation longer "
    "than model.micro_batch_tokens still takes one forward pass, of up to model.max_tokens"
)
MISSING_DEEPSPEED_MESSAGE = (
    "distributed: multiple processes and offloading need DeepSpeed, which runs on Linux only. "
    "Run `pip install 'gametape[deepspeed]'`, or set distributed.processes to 1"
)


class TrainingStageContext(StageContext):
    def __init__(self, attempt: StageAttempt, run: Run) -> None:
        super().__init__(attempt.stage, run)
        self.distributed = self.read_section("distributed", DistributedSettings)
        # `checkpoints` affects no result, so stages do not declare it and it reruns none.
        section = get_setting(self._params, "checkpoints")
        settings = validate_settings(section, CheckpointSettings, "checkpoints")
        self.checkpoints = Checkpoints(attempt.directory, settings.minutes)


StageFunction = Callable[[TrainingStageContext], None]


def run_training_stage(name: str, stage_function: StageFunction) -> None:
    """Call `stage_function` in this process, or on every rank, resuming from any checkpoint.

    If DeepSpeed is used, this exits the process instead of returning.
    """
    with exit_on_error():
        attempt = StageAttempt(name)
        if launcher.is_rank():
            with launcher.report_rank_errors(), translate_disk_full():  # exits the process
                _run_as_rank(attempt, stage_function)
        with attempt.hold_lock(), track_stage(name, attempt.start_attempt) as (_, run):
            stage = TrainingStageContext(attempt, run)
            settings = stage.distributed
            needs_launcher = settings.accelerate_config or launcher.get_process_count(settings) > 1
            uses_deepspeed = needs_launcher or settings.needs_deepspeed
            if uses_deepspeed and not find_spec("deepspeed"):
                raise GametapeError(MISSING_DEEPSPEED_MESSAGE)
            if needs_launcher:
                launcher.launch_ranks(settings)
            else:
                _run_in_single_process(stage, stage_function)
    if uses_deepspeed:
        launcher.exit_immediately(0)


def _run_as_rank(attempt: StageAttempt, stage_function: StageFunction) -> None:
    with ExitStack() as stack:
        run = Run()  # only rank 0 logs to MLflow
        configure_tracking_store(Path.cwd())
        if os.environ["RANK"] == "0":
            _, run = stack.enter_context(track_stage(attempt.stage, attempt.start_attempt))
        stage = TrainingStageContext(attempt, run)
        _join_process_group(stage, launcher.get_rendezvous_uri())
        with translate_out_of_memory(MEMORY_ADVICE):
            stage_function(stage)


def _run_in_single_process(stage: TrainingStageContext, stage_function: StageFunction) -> None:
    with tempfile.TemporaryDirectory() as directory, translate_out_of_memory(MEMORY_ADVICE):
        if stage.distributed.needs_deepspeed:
            os.environ.update(launcher.get_rank_variables(0, 1))
            _join_process_group(stage, Path(directory, "rendezvous").as_uri())
        stage_function(stage)


def _join_process_group(stage: TrainingStageContext, rendezvous_uri: str) -> None:
    from gametape.training.zero import initialize_process_group

    zero_stage = initialize_process_group(stage.distributed, rendezvous_uri)
    world_size = distributed.get_world_size()
    stage.run.log_tags({"processes": str(world_size), "zero_stage": str(zero_stage)})

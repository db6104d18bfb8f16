"""The checkpoint directory and MLflow run with which an interrupted training stage resumes."""

import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gametape.pipeline.config.resolved_file import get_setting, read_resolved_params
from gametape.pipeline.fingerprints.hashing import FileHasher, hash_settings
from gametape.pipeline.fingerprints.stage_definitions import load_stage_definition
from gametape.pipeline.paths import CHECKPOINTS, TEMPORARY
from gametape.tracking.tracker import Tracker


class StageAttempt:
    """One stage with one set of inputs and settings, across any number of restarts.

    `directory` is not an output of the stage, because DVC deletes those before every run.
    """

    def __init__(self, stage: str) -> None:
        definition = load_stage_definition(stage)
        params, hasher = read_resolved_params(), FileHasher()
        # Checkpoints do not depend on `distributed`, so a stage can resume with other ranks.
        keys = [key for key in definition.params if key != "distributed"]
        settings = {key: get_setting(params, key) for key in keys}
        inputs = {dep: hasher.hash_path(Path(dep)) for dep in definition.deps}
        self.stage = stage
        self.directory = CHECKPOINTS / stage / hash_settings([settings, inputs])

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Exclude other runs of the stage, and delete its checkpoints if the block succeeds."""
        TEMPORARY.mkdir(parents=True, exist_ok=True)
        lock = FileLock(TEMPORARY / f"{self.stage}.lock")
        try:
            lock.acquire(timeout=2)
        except Timeout:
            print(f"Waiting for an earlier run of {self.stage} to stop.", file=sys.stderr)
            lock.acquire()
        try:
            yield
            shutil.rmtree(self.directory.parent, ignore_errors=True)
        finally:
            lock.release()

    def start_attempt(self, tracker: Tracker) -> str:
        """Abandon the stage's other attempts, and return the id that tags this one's MLflow run."""
        self.directory.mkdir(parents=True, exist_ok=True)
        for stale_directory in set(self.directory.parent.iterdir()) - {self.directory}:
            for marker in stale_directory.glob("*.run"):
                tracker.abandon_attempt(marker.stem)
            shutil.rmtree(stale_directory, ignore_errors=True)
        marker = next(self.directory.glob("*.run"), self.directory / f"{secrets.token_hex(16)}.run")
        marker.touch()
        return marker.stem

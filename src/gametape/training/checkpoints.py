"""Checkpoint files: one per training phase, containing tensors and JSON but no pickle."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gametape import distributed
from gametape.atomic_write import write_atomically
from gametape.errors import GametapeError
from gametape.formats import FORMAT_VERSIONS, check_format_version

T = TypeVar("T")
Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    parts: Mapping[str, Tensors]
    """State dicts by name."""
    metadata: Any
    """Any JSON value."""


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def load(self) -> Checkpoint | None:
        """Return None if the file does not exist on rank 0. All ranks must call this."""
        if not distributed.gather_objects(self.path.exists())[0]:
            return None
        try:
            with safe_open(self.path, "pt") as file:
                header = json.loads((file.metadata() or {}).get("gametape", "{}"))
                check_format_version(self.path, "checkpoint", header.get("format"))
                parts: dict[str, dict[str, Tensor]] = {name: {} for name in header["parts"]}
                for key in file.keys():  # noqa: SIM118
                    part, _, name = key.partition("/")
                    parts[part][name] = file.get_tensor(key)
        except (OSError, SafetensorError) as error:
            raise GametapeError(
                f"{self.path}: {error}. Delete its directory to restart training"
            ) from error
        return Checkpoint(parts, header["notes"])

    def save(self, checkpoint: Checkpoint) -> None:
        """Replace the file atomically on rank 0, while the other ranks wait."""
        if distributed.get_rank() == 0:
            self._write_file(checkpoint)
        distributed.gather_objects(None)

    def _write_file(self, checkpoint: Checkpoint) -> None:
        tensors = {
            f"{part}/{name}": value.to("cpu", copy=True).contiguous()  # views cannot be saved
            for part, state_dict in checkpoint.parts.items()
            for name, value in state_dict.items()
        }
        header = {
            "format": FORMAT_VERSIONS["checkpoint"],
            "parts": list(checkpoint.parts),
            "notes": checkpoint.metadata,
        }
        try:
            # One process writes to this directory, so these were left by a killed process.
            for abandoned_directory in list(self.path.parent.glob(".partial-*")):
                shutil.rmtree(abandoned_directory, ignore_errors=True)
            with write_atomically(self.path) as temporary_path:
                save_file(tensors, temporary_path, metadata={"gametape": json.dumps(header)})
        except (OSError, SafetensorError) as error:
            raise GametapeError(
                f"{self.path}: cannot write a checkpoint: {error}. The previous one is intact"
            ) from error


class Checkpoints:
    """The checkpoint directory of one program with one set of inputs.

    Files are numbered in allocation order, so each phase of a rerun finds its earlier checkpoint.
    A phase saves one every `minutes`.
    """

    def __init__(self, folder: Path, minutes: float = 5.0) -> None:
        self.directory, self.interval_seconds = folder, 60 * minutes
        self._file_count = 0

    def allocate_file(self, name: str) -> CheckpointFile:
        self._file_count += 1
        return CheckpointFile(self.directory / f"{self._file_count}-{name}.safetensors")

    def create_scope(self, name: str) -> "Checkpoints":
        """Return a separately numbered subdirectory, for phases that a resumed run may skip."""
        return Checkpoints(self.directory / name, self.interval_seconds / 60)

    def load_or_compute(self, name: str, compute_value: Callable[[], T]) -> T:
        """Return the stored JSON value, or call `compute_value` and store its result.

        Use it for a nondeterministic value that later phases depend on.
        """
        file = self.allocate_file(name)
        if not (checkpoint := file.load()):
            file.save(checkpoint := Checkpoint({}, compute_value()))
        return checkpoint.metadata

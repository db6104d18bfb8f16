"""Atomic creation of a file or directory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds.

    With `overwrite=False`, a `path` that another process has created in the meantime is kept.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".partial-", dir=path.parent, ignore_cleanup_errors=True
    ) as temporary_directory:
        temporary_path = Path(temporary_directory, "content")
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        if overwrite or not path.exists():
            temporary_path.replace(path)

"""The location of a project's MLflow store, and access to it without importing MLflow."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

EXPERIMENT = "gametape"


def get_persistent_directory(project: Path) -> Path:
    # `dvc exp run --temp` runs in a copy that it later deletes. DVC_ROOT is the original project.
    return Path(os.environ.get("DVC_ROOT", project)).resolve()


def get_store_directory(project: Path) -> Path:
    return get_persistent_directory(project) / "mlruns"


def get_artifacts_directory(project: Path) -> Path:
    return get_store_directory(project) / "artifacts"


def get_database_path(project: Path) -> Path:
    return get_store_directory(project) / "mlflow.db"


def connect_database(project: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(get_database_path(project), timeout=60))


def query_experiment(project: Path, column: str) -> Any:
    """Return `column` of the experiment in the local store, or None if there is none.

    It reads SQLite directly, because importing MLflow takes a second.
    """
    if not get_database_path(project).exists():
        return None
    with connect_database(project) as connection:
        rows = connection.execute(f"SELECT {column} FROM experiments WHERE name = ?", [EXPERIMENT])
        return next((value for (value,) in rows), None)


def remove_partial_writes(directory: Path, min_age_seconds: float = 0.0) -> None:
    """Delete what `write_atomically` left in `directory` when its process was killed."""
    for path in list(directory.glob(".partial-*")):
        with suppress(FileNotFoundError):  # another process has finished its write
            if not min_age_seconds or time.time() - path.stat().st_mtime >= min_age_seconds:
                shutil.rmtree(path, ignore_errors=True)


def format_sqlite_uri(path: Path) -> str:
    return f"sqlite:///{path.as_posix()}"


def get_remote_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def has_persistent_store() -> bool:
    """Return whether MLFLOW_TRACKING_URI names a server or an existing SQLite file."""
    uri = get_remote_uri() or ""
    return Path(uri.removeprefix("sqlite:///")).is_file() if uri.startswith("sqlite") else bool(uri)


def get_tracking_uri(project: Path) -> str:
    return get_remote_uri() or format_sqlite_uri(get_database_path(project))

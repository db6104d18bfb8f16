"""Rewrites the absolute paths in the local MLflow store after the project directory has moved."""

import json
import os
import sqlite3
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from gametape.atomic_write import write_atomically
from gametape.errors import GametapeError
from gametape.tracking.store import (
    connect_database,
    get_artifacts_directory,
    get_database_path,
    get_remote_uri,
    query_experiment,
    remove_partial_writes,
)

_PATH_COLUMNS_BY_TABLE = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def open_store(project: Path) -> None:
    """Check that a store exists, and relocate it. For commands that read earlier runs."""
    if not get_remote_uri() and not get_database_path(project).exists():
        raise GametapeError("no runs here yet. Run `dvc repro` in the project directory first")
    relocate_store(project)


def relocate_store(project: Path) -> None:
    """Update the stored paths if `project` has moved. MLflow has no API for this, so use SQL."""
    if not (location := query_experiment(project, "artifact_location")):
        return
    if location.startswith("file:"):
        location = url2pathname(urlparse(location).path)
    old_directory, new_directory = Path(location), get_artifacts_directory(project)
    if old_directory == new_directory or old_directory.parts[-2:] != new_directory.parts[-2:]:
        return
    with connect_database(project) as connection, connection:
        _replace_path_prefix(connection, old_directory.as_uri(), new_directory.as_uri())
        _replace_path_prefix(connection, str(old_directory), str(new_directory))
        # Inside the transaction: its write lock excludes other processes, and if this process is
        # killed, the rollback makes the next command relocate again.
        _rewrite_base_model_paths(new_directory, old_directory.parents[1], new_directory.parents[1])


def _rewrite_base_model_paths(
    artifacts_directory: Path, old_project: Path, new_project: Path
) -> None:
    """Update the exports whose base model is inside the project, and so has moved with it."""
    old_prefix, new_prefix = (
        json.dumps(f"{project}{os.sep}")[:-1] for project in (old_project, new_project)
    )
    for filename in ("gametape.json", "adapter_config.json"):
        for path in list(artifacts_directory.rglob(filename)):
            remove_partial_writes(path.parent)
            if old_prefix in (text := path.read_text(encoding="utf-8")):
                with write_atomically(path) as temporary_path:
                    temporary_path.write_text(text.replace(old_prefix, new_prefix), "utf-8")


def _replace_path_prefix(connection: sqlite3.Connection, old_prefix: str, new_prefix: str) -> None:
    for table, columns in _PATH_COLUMNS_BY_TABLE.items():
        for column in columns:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old_prefix, "new": new_prefix},
            )

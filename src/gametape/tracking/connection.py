"""Connects MLflow to a tracking store, and distinguishes an outage from other errors."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow
from requests import RequestException

from gametape.atomic_write import write_atomically
from gametape.errors import GametapeError
from gametape.tracking.store import (
    format_sqlite_uri,
    get_database_path,
    get_remote_uri,
    get_tracking_uri,
    remove_partial_writes,
)

# Creating the database takes seconds, so an older temporary directory belongs to a killed process.
DATABASE_CREATION_TIMEOUT_SECONDS = 600.0


@contextmanager
def translate_tracking_outage() -> Iterator[None]:
    """Raise `GametapeError` if a request that cannot be queued fails because of an outage.

    MLflow's own message would show the password in the tracking URI.
    """
    try:
        yield
    except (mlflow.MlflowException, RequestException) as error:
        if not is_outage(error):
            raise
        raise GametapeError(
            "the server in MLFLOW_TRACKING_URI is not responding. Run the command again when it "
            "is available; completed stages will not rerun"
        ) from None


def is_outage(error: Exception) -> bool:
    if not (get_remote_uri() or "").startswith("http"):
        return False
    return isinstance(error, RequestException) or error.get_http_status_code() >= 500  # type: ignore[attr-defined]


def configure_tracking_store(project: Path) -> bool:
    """Set MLflow's tracking URI. Return whether it is the project's local SQLite store."""
    tracking_uri, database_path = get_tracking_uri(project), get_database_path(project)
    # MLflow sets MLFLOW_TRACKING_URI itself, so a set variable does not imply another store.
    is_local_store = tracking_uri == format_sqlite_uri(database_path)
    if is_local_store:
        remove_partial_writes(database_path.parent, DATABASE_CREATION_TIMEOUT_SECONDS)
        _create_database(database_path)
    mlflow.set_tracking_uri(tracking_uri)
    return is_local_store


def _create_database(path: Path) -> None:
    """Create it atomically, so that a killed process cannot leave an incomplete schema."""
    if path.exists():
        return
    # A queued DVC experiment may create the database concurrently.
    with write_atomically(path, overwrite=False) as temporary_path:
        # MLflow keeps its connection open, so the file that is renamed must be a copy.
        open_database_path = temporary_path.with_name("open.db")
        mlflow.MlflowClient(format_sqlite_uri(open_database_path)).search_experiments()
        shutil.copyfile(open_database_path, temporary_path)

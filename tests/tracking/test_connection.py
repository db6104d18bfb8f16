import os

import mlflow

from gametape.atomic_write import write_atomically
from gametape.tracking.connection import configure_tracking_store
from gametape.tracking.store import get_database_path


def test_database_creation_removes_abandoned_writes_but_not_active_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # MLflow sets it; this restores it afterwards
    database_path = get_database_path(tmp_path)
    # A killed process enters the context manager and never exits it.
    writes = [write_atomically(database_path) for _ in range(2)]
    abandoned_directory, active_directory = (write.__enter__().parent for write in writes)
    os.utime(abandoned_directory, (0, 0))
    try:
        assert configure_tracking_store(tmp_path)
        assert set(database_path.parent.iterdir()) == {database_path, active_directory}
        assert mlflow.search_experiments()
    finally:
        mlflow.set_tracking_uri(None)

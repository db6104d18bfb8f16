"""A real MLflow server on loopback that stops in the middle of a run."""

import mlflow
import pytest

from gametape.errors import GametapeError
from gametape.tracking.connection import translate_tracking_outage
from gametape.tracking.tracker import Tracker
from tests.servers import find_free_port, tracking_server

pytestmark = pytest.mark.slow


def test_stages_survive_an_outage_and_queued_requests_are_sent_after_it(
    tmp_path, monkeypatch, capsys
):
    port = find_free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:secret@127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights").write_text("1")
    try:
        with tracking_server(tmp_path, port):
            tracker = Tracker(tmp_path, "first", {}, "ann's-try")
            stages = [tracker.start_run(name, {}) for name in ("short", "long")]
            runs = [stage.__enter__() for stage in stages]
        for run in runs:
            run.log_directory(tmp_path / "model")
            run.log_metrics({"loss": 1})
        stages[1].__exit__(None, None, None)
        assert "incomplete. The stage's outputs are not affected" in capsys.readouterr().err
        with pytest.raises(GametapeError, match="is not responding"), translate_tracking_outage():
            Tracker(tmp_path, "next", {})

        with tracking_server(tmp_path, port):
            stages[0].__exit__(None, None, None)
            stored_run, client = mlflow.get_run(runs[0].id), mlflow.MlflowClient()
            assert (stored_run.info.status, stored_run.data.metrics) == ("FINISHED", {"loss": 1})
            assert [file.path for file in client.list_artifacts(runs[0].id, "model")] == [
                "model/weights"
            ]
            assert mlflow.get_run(tracker.parent.id).info.run_name == "ann's-try"
    finally:
        mlflow.set_tracking_uri(None)

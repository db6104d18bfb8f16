"""`gametape ui`: serve MLflow's web interface for this project."""

import os
import sys
from pathlib import Path

from gametape.errors import GametapeError
from gametape.tracking.relocation import open_store
from gametape.tracking.store import get_remote_uri, get_tracking_uri, query_experiment

_CHART_QUERY = (
    "workflowType=machine_learning&compareRunsMode=CHART&searchFilter=tags.stage%3D%22all%22"
)


def run_command(port: int) -> None:
    project, remote_uri = Path.cwd(), get_remote_uri()
    if remote_uri and remote_uri.startswith("http"):
        raise GametapeError("MLFLOW_TRACKING_URI names a server; open that URL instead")
    open_store(project)
    # By default MLflow starts sixteen processes. A single user needs two.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    print("MLflow is starting; Ctrl-C stops it.")
    print(f"http://127.0.0.1:{port}/{_get_chart_fragment(project)}", flush=True)
    command = ["-m", "mlflow", "server", "--backend-store-uri", get_tracking_uri(project)]
    server_options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    logging_options = ["--uvicorn-opts", "--log-level warning"]
    os.execv(sys.executable, [sys.executable, *command, *server_options, *logging_options])


def _get_chart_fragment(project: Path) -> str:
    """Return the URL fragment of the charts of each policy's return per pipeline run.

    MLflow's own landing page shows no metrics.
    """
    experiment_id = None if get_remote_uri() else query_experiment(project, "experiment_id")
    return "" if experiment_id is None else f"#/experiments/{experiment_id}/runs?{_CHART_QUERY}"

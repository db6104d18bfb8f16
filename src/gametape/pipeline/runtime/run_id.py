"""The id of the current pipeline run, which groups the MLflow runs of its stages."""

import secrets
from datetime import datetime

from gametape.pipeline.paths import TEMPORARY

# Not a DVC output: an id that always changes would rerun every stage that depends on it.
_RUN_ID_PATH = TEMPORARY / "pipeline_run"


def start_pipeline_run() -> str:
    run_id = f"{datetime.now():%Y-%m-%d %H:%M} {secrets.token_hex(2)}"
    _RUN_ID_PATH.parent.mkdir(parents=True, exist_ok=True)
    _RUN_ID_PATH.write_text(run_id)
    return run_id


def get_pipeline_run_id() -> str:
    return _RUN_ID_PATH.read_text() if _RUN_ID_PATH.exists() else start_pipeline_run()

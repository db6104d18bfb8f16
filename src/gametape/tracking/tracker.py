"""MLflow runs: one per stage, under one parent run per pipeline run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow

from gametape.tracking.connection import configure_tracking_store
from gametape.tracking.encoding import encode_tags
from gametape.tracking.run import Run
from gametape.tracking.store import EXPERIMENT, get_artifacts_directory

PIPELINE_RUN_TAG, ATTEMPT_TAG = "gametape.pass", "gametape.attempt"
EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # selects the UI for runs, not for traces
    "mlflow.note.content": (
        'Filter by tags.stage = "all" for pipeline runs, or "result" for policies.'
    ),
}


class Tracker:
    """Creates the MLflow runs of one pipeline run."""

    def __init__(
        self,
        project: Path,
        pipeline_run_id: str,
        tags: Mapping[str, str],
        dvc_experiment_name: str | None = None,
    ) -> None:
        """Find or create the parent run. `tags` are set on it and on every child run."""
        is_local_store = configure_tracking_store(project)
        artifact_location = get_artifacts_directory(project).as_uri() if is_local_store else None
        self._client = mlflow.MlflowClient()
        if self._client.get_experiment_by_name(EXPERIMENT) is None:
            self._client.create_experiment(EXPERIMENT, artifact_location, EXPERIMENT_TAGS)
        self._experiment_id = mlflow.set_experiment(EXPERIMENT).experiment_id
        self.tags = {**tags, PIPELINE_RUN_TAG: pipeline_run_id}
        if dvc_experiment_name:
            self.tags["dvc.experiment"] = dvc_experiment_name
        parent_query = f"tags.`{PIPELINE_RUN_TAG}` = '{pipeline_run_id}' and tags.stage = 'all'"
        if existing_run := self._find_run(parent_query):
            self.parent = Run(self._client, existing_run.info.run_id, existing_run.data.params)
        else:
            self.parent = self._create_run(dvc_experiment_name or pipeline_run_id, {"stage": "all"})

    @contextmanager
    def start_run(
        self, name: str, tags: Mapping[str, str], attempt: str | None = None
    ) -> Iterator[Run]:
        """Yield a child run. On exit, it and its parent become FINISHED, FAILED or KILLED.

        If `attempt` already has a run, that run is resumed and moved under this parent.
        """
        tags = {**tags, "mlflow.parentRunId": self.parent.id}
        if existing_run := attempt and self._find_run(f"tags.`{ATTEMPT_TAG}` = '{attempt}'"):
            run = Run(self._client, existing_run.info.run_id, existing_run.data.params)
            self._client.update_run(run.id, "RUNNING")
            run.log_tags(self.tags | tags)
            if "error" in existing_run.data.tags:
                self._client.delete_tag(run.id, "error")
        else:
            run = self._create_run(name, tags | ({ATTEMPT_TAG: attempt} if attempt else {}))
        status = "FINISHED"
        try:
            yield run
        except BaseException as error:
            status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
            # Only the exception's type, because its message may quote the user's logs.
            run.log_tags({"error": type(error).__name__})
            raise
        finally:
            run.end_run(status, self.parent.id)

    def abandon_attempt(self, attempt: str) -> None:
        """Mark as KILLED the run of an `attempt` that was killed and will not be resumed."""
        if run := self._find_run(f"tags.`{ATTEMPT_TAG}` = '{attempt}' and status = 'RUNNING'"):
            self._client.set_terminated(run.info.run_id, "KILLED")

    def _find_run(self, query: str) -> Any:
        runs = self._client.search_runs([self._experiment_id], query, max_results=1)
        return next(iter(runs), None)

    def _create_run(self, name: str, tags: Mapping[str, str]) -> Run:
        encoded_tags = encode_tags({**self.tags, **tags})
        run = self._client.create_run(self._experiment_id, tags=encoded_tags, run_name=name)
        return Run(self._client, run.info.run_id)

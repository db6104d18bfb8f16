"""One MLflow run. Its requests are queued while the tracking server is unavailable."""

import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import Metric, Param, RunTag
from requests import RequestException

from gametape.formats import PROMPTS_FILE
from gametape.metrics_recorder import MetricPoint
from gametape.tracking.connection import is_outage
from gametape.tracking.encoding import encode_metrics, encode_params, encode_tags

RETRY_INTERVAL_SECONDS = 120.0


class Run:
    """Accepts any keys and values; see `encoding`. Without a `client`, it logs nothing."""

    def __init__(
        self, client: Any = None, run_id: str = "", existing_param_names: Iterable[str] = ()
    ) -> None:
        self._client, self.id = client, run_id
        self._existing_param_names = set(existing_param_names)
        self._pending_requests: deque[Callable[[], Any]] = deque()
        self._next_retry_time = 0.0

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Log nested `params`. A resumed run keeps its first values, which MLflow cannot change."""
        encoded = encode_params(params)
        new_params = [
            Param(name, value)
            for name, value in encoded.values.items()
            if name not in self._existing_param_names
        ]
        self._log_batch(encoded.name_tags, params=new_params)

    def log_tags(self, tags: Mapping[str, str]) -> None:
        self._log_batch(tags)

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        """Log the finite numbers in `metrics`, and skip its other values."""
        encoded = encode_metrics(
            {
                name: float(value)
                for name, value in metrics.items()
                if isinstance(value, int | float) and math.isfinite(value)
            }
        )
        timestamp = int(time.time() * 1000)
        entities = [Metric(name, value, timestamp, step) for name, value in encoded.values.items()]
        self._log_batch(encoded.name_tags, metrics=entities)

    def log_point(self, point: MetricPoint) -> None:
        values = {f"{point.phase}/curve/{name}": value for name, value in point.values.items()}
        self.log_metrics(values, point.step)

    def log_directory(self, directory: Path) -> None:
        """Log the files in `directory`, except for the sample of logged prompts."""
        for path in sorted(directory.rglob("*")):
            if path.is_file() and path.name != PROMPTS_FILE:
                artifact_path = path.parent.relative_to(directory.parent).as_posix()
                self._submit_request("log_artifact", self.id, str(path), artifact_path)

    def log_file(self, path: Path) -> None:
        self._submit_request("log_artifact", self.id, str(path))

    def end_run(self, status: str, parent_run_id: str) -> None:
        """Set the `status` of this run and its parent, and try once to send all queued requests."""
        self._next_retry_time = math.inf
        for run_id in (self.id, parent_run_id):
            self._submit_request("set_terminated", run_id, status)
        if not self._flush_requests():
            print(
                "warning: the tracking server is not responding, so this stage's MLflow run is "
                "incomplete. The stage's outputs are not affected.",
                file=sys.stderr,
            )

    def _log_batch(self, tags: Mapping[str, str], **entities: Any) -> None:
        run_tags = [RunTag(name, value) for name, value in encode_tags(tags).items()]
        self._submit_request("log_batch", self.id, tags=run_tags, **entities)

    def _submit_request(self, method: str, *args: Any, **kwargs: Any) -> None:
        """Call the client's `method`. During an outage, queue it so that the stage continues."""
        if self._client:
            self._pending_requests.append(partial(getattr(self._client, method), *args, **kwargs))
            if time.monotonic() >= self._next_retry_time and not self._flush_requests():
                self._next_retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS

    def _flush_requests(self) -> bool:
        """Send the queued requests in order. Return False if an outage left any in the queue."""
        try:
            while self._pending_requests:
                self._pending_requests[0]()
                self._pending_requests.popleft()
        except (mlflow.MlflowException, RequestException) as error:
            if not is_outage(error):
                self._pending_requests.popleft()
                raise
        return not self._pending_requests

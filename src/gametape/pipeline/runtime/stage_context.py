"""The context of a running stage: its settings, fingerprint, metrics and MLflow run."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import to_jsonable_python

from gametape.errors import GametapeError, exit_on_error
from gametape.jsonfile import read_json
from gametape.metrics_recorder import MetricsRecorder
from gametape.pipeline.config.params import validate_settings
from gametape.pipeline.config.resolved_file import get_setting, read_resolved_params
from gametape.pipeline.fingerprints.stage_definitions import load_stage_definition
from gametape.pipeline.paths import PIPELINE, RESOLVED_PARAMS
from gametape.pipeline.runtime.lineage import collect_lineage_tags
from gametape.pipeline.runtime.metrics_writer import write_metrics
from gametape.pipeline.runtime.run_id import get_pipeline_run_id
from gametape.tracking.connection import translate_tracking_outage
from gametape.tracking.run import Run
from gametape.tracking.tracker import Tracker

T = TypeVar("T")


class StageContext:
    def __init__(self, name: str, run: Run) -> None:
        self.name, self.run = name, run
        self.recorder = MetricsRecorder(on_point=run.log_point)
        self._definition = load_stage_definition(name)
        self._params = read_resolved_params()
        self.dependency_tags = {
            f"dvc.{path}": md5 for path, md5 in self._definition.get_dependency_hashes().items()
        }
        run.log_tags(self.dependency_tags)

    def read_section(self, key: str, settings_type: type[T]) -> T:
        """Return and log the resolved value of `key`, which the stage must declare in dvc.yaml."""
        if key not in self._definition.params:
            raise GametapeError(
                f"{PIPELINE}: add '{key}' under {RESOLVED_PARAMS} in the params of {self.name}; "
                "otherwise a change to it would not rerun the stage"
            )
        value = get_setting(self._params, key)
        self.run.log_params(to_jsonable_python({key: value}))
        return validate_settings(value, settings_type, key)

    def load_fingerprint(self) -> dict[str, Any]:
        """Return the fingerprint that `check` wrote for this stage."""
        path = self._definition.fingerprint_path
        return read_json(path) if path else {}

    def report_metrics(self, output_directory: Path) -> None:
        """Log the recorded metrics to MLflow, write them for DVC, and print them."""
        self.run.log_metrics(self.recorder.metrics)
        write_metrics(output_directory, self.recorder.metrics)


class TrackedStageContext(StageContext):
    def __init__(self, name: str, tracker: Tracker, run: Run) -> None:
        super().__init__(name, run)
        self.tracker = tracker

    def log_policy_results(self, scores: Mapping[str, Mapping[str, Any]]) -> None:
        """Log one MLflow run per policy, with the same metric names, for comparison in the UI.

        The parent run gets every resolved setting and each return, to compare pipeline runs by.
        """
        returns = {f"return/{policy}": score["return"] for policy, score in scores.items()}
        self.tracker.parent.log_params(to_jsonable_python(self._params))
        self.tracker.parent.log_metrics(returns)
        for policy, score in scores.items():
            self.run.log_metrics({f"{policy}/{name}": value for name, value in score.items()})
            tags = {"stage": "result", "method": policy}
            with self.tracker.start_run(f"result: {policy}", tags) as run:
                run.log_params({"policy": policy})
                run.log_metrics(score)


@contextmanager
def open_stage(name: str) -> Iterator[TrackedStageContext]:
    """Yield the context of the DVC stage `name`. A `GametapeError` exits with its message."""
    with exit_on_error(), translate_tracking_outage(), track_stage(name) as (tracker, run):
        yield TrackedStageContext(name, tracker, run)


@contextmanager
def track_stage(
    name: str, start_attempt: Callable[[Tracker], str] | None = None
) -> Iterator[tuple[Tracker, Run]]:
    """Open the MLflow run of the stage `name`, or resume the one whose id `start_attempt` gives."""
    group, _, method = name.partition("@")
    tags = {"stage": group} | ({"method": method} if method else {})
    with translate_tracking_outage():
        tracker = Tracker(
            Path.cwd(),
            get_pipeline_run_id(),
            collect_lineage_tags(),
            os.environ.get("DVC_EXP_NAME"),
        )
    with tracker.start_run(name, tags, start_attempt(tracker) if start_attempt else None) as run:
        yield tracker, run

"""The `check` stage: resolves and validates the settings, and writes each stage's fingerprint."""

from pathlib import Path

from gametape.errors import exit_on_error
from gametape.models.loading.hub import pin_revision
from gametape.pipeline.config.check import check_params
from gametape.pipeline.config.resolution import load_params
from gametape.pipeline.config.resolved_file import write_resolved_params
from gametape.pipeline.fingerprints.writer import write_fingerprints
from gametape.pipeline.runtime.run_id import start_pipeline_run
from gametape.tracking.relocation import relocate_store


def run_stage() -> None:
    start_pipeline_run()
    relocate_store(Path.cwd())
    try:
        params = load_params()
        check_params(params)
        write_fingerprints(params, pin_revision(params.model))
        write_resolved_params(params)
    except Exception:
        # This stage always runs and MLflow is slow to import, so only failures are tracked.
        from gametape.pipeline.runtime.stage_context import track_stage

        with exit_on_error(), track_stage("check"):
            raise

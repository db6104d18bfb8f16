"""Opens the registry of the project in the working directory, or of MLFLOW_TRACKING_URI."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gametape.cli.project.detection import load_params_or_defaults
from gametape.pipeline.config.params import validate_settings
from gametape.release.registry import Registry
from gametape.release.settings import PromoteSettings
from gametape.tracking.connection import configure_tracking_store, translate_tracking_outage
from gametape.tracking.relocation import open_store


@contextmanager
def open_registry(model_name: str | None) -> Iterator[Registry]:
    """`model_name` defaults to `promote.model_name` in `params.yaml`."""
    open_store(Path.cwd())
    configure_tracking_store(Path.cwd())
    if model_name:
        settings = validate_settings(
            {"model_name": model_name}, PromoteSettings, place="the command's options"
        )
    else:
        settings = load_params_or_defaults().promote
    with translate_tracking_outage():
        yield Registry(settings.model_name)

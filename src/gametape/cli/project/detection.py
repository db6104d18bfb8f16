"""Tells a gametape project from any other directory."""

from contextlib import suppress

from gametape import __version__
from gametape.cli.project.files import read_text
from gametape.cli.project.releases import detect_release, load_releases
from gametape.cli.project.template import STAGES, VERSION_FILE
from gametape.errors import GametapeError
from gametape.pipeline.config.resolution import load_params, resolve_params
from gametape.pipeline.config.schema import Params
from gametape.pipeline.paths import PARAMS, PIPELINE


def is_project() -> bool:
    """Whether the working directory has the version file or gametape's stage entry points."""
    entry_points = [STAGES / "__init__.py", STAGES / "check.py"]
    return VERSION_FILE.is_file() or any(
        path.is_file() and "from gametape" in (read_text(path) or "") for path in entry_points
    )


def check_project_release() -> None:
    """Raise if the working directory is a project whose stages belong to another release."""
    if is_project() and (version := detect_release(load_releases()).version) != __version__:
        raise GametapeError(
            f"this project belongs to gametape {version}, and {__version__} is installed. "
            "Run `gametape upgrade` first"
        )


def load_params_or_defaults() -> Params:
    """Return the settings in `params.yaml`, or the defaults if that file is not gametape's.

    In a project, an invalid file is an error. Beside another project's `dvc.yaml`, the file is
    ignored. Elsewhere it is used if it is valid, which requires every key to be a gametape setting.
    """
    if PARAMS.is_file() and is_project():
        return load_params()
    if PARAMS.is_file() and not PIPELINE.exists():
        with suppress(GametapeError):
            return load_params()
    return resolve_params({})

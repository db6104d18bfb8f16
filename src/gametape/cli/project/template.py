"""The project template of the installed release."""

from pathlib import Path

import gametape
from gametape.pipeline.paths import PARAMS, PIPELINE

STAGES = Path("stages")
WORKFLOW = Path(".github/workflows/retrain.yml")
REQUIREMENTS = Path("requirements.txt")
VERSION_FILE = Path(".gametape-version")
"""Names the release that created or last upgraded the project."""


def load_generated_files() -> dict[Path, str]:
    """Return the text of each file that is copied into a project unchanged, by relative path."""
    directory = _get_template_directory()
    stage_files = [
        path.relative_to(directory)
        for path in sorted((directory / STAGES).rglob("*"))
        if path.suffix in (".py", ".json") and path.is_file()
    ]
    return {
        path: (directory / path).read_text(encoding="utf-8")
        for path in (*stage_files, PIPELINE, WORKFLOW)
    }


def load_params_template() -> str:
    return (_get_template_directory() / PARAMS).read_text(encoding="utf-8")


def _get_template_directory() -> Path:
    """A wheel has the template inside the package; a checkout has it at the repository root."""
    package = Path(gametape.__file__).parent
    return package / "template" if (package / "template").is_dir() else package.parents[1]

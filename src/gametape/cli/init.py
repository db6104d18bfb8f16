"""`gametape init`: create a project."""

import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from gametape import __version__
from gametape.cli.main import PRESETS
from gametape.cli.project.defaults import get_defaults, list_sections
from gametape.cli.project.files import FileChange, apply_change
from gametape.cli.project.overrides import extract_overrides, parse_values
from gametape.cli.project.params_rendering import render_params
from gametape.cli.project.requirements import render_requirements
from gametape.cli.project.template import REQUIREMENTS, STAGES, VERSION_FILE, load_generated_files
from gametape.errors import GametapeError
from gametape.pipeline.paths import PARAMS, PIPELINE

_IGNORE_FILES = {
    Path(".gitignore"): "/outputs/\n/.venv/\n__pycache__/\n",
    Path("mlruns/.gitignore"): "*\n!.gitignore\n",
    Path("data/.gitignore"): "# Logs stay out of git; use `dvc add`.\n*\n!.gitignore\n!*.dvc\n",
}
_PRESET_EXTRAS = {"gpu": "[deepspeed]", "kuhn": "[games]"}


def run_command(directory: Path, preset: str) -> None:
    if directory.exists() and not directory.is_dir():
        raise GametapeError(f"{directory} is not a directory")
    for path in (PIPELINE, PARAMS, STAGES):
        if (directory / path).exists():
            raise GametapeError(f"{directory / path} already exists; nothing was changed")
    if not shutil.which("git"):
        raise GametapeError("DVC needs git, which is not on PATH")

    files = {
        **load_generated_files(),
        **_IGNORE_FILES,
        PARAMS: _render_preset(preset),
        REQUIREMENTS: render_requirements(_PRESET_EXTRAS.get(preset, "")),
        VERSION_FILE: f"{__version__}\n",
    }
    for path, text in files.items():
        if path == VERSION_FILE or not (directory / path).exists():
            apply_change(FileChange(directory / path, text))
    _initialize_version_control(directory, files)
    print(f"Created a {preset} project. Train it with:\n\n  cd {directory}\n  dvc repro")


def _render_preset(preset: str) -> str:
    text = (PRESETS / f"{preset}.yaml").read_text(encoding="utf-8")
    sections = list_sections(get_defaults())
    overrides = extract_overrides(text, parse_values(text, sections), sections)
    overrides.header.clear()  # it describes the preset, and the project will diverge from that
    return render_params(overrides)


def _initialize_version_control(directory: Path, files: Iterable[Path]) -> None:
    def run_tool(*command: str, check: bool = True) -> bool:
        result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        if check and result.returncode:
            raise GametapeError(
                f"`{' '.join(command)}` failed in {directory}: {result.stderr.strip()}"
            )
        return result.returncode == 0

    is_new_repository = not (directory / ".git").exists()
    if is_new_repository:
        run_tool("git", "init")
    if not (directory / ".dvc").exists():
        run_tool(sys.executable, "-m", "dvc", "init")
        (directory / ".dvc/config").write_text(
            "[core]\n    analytics = false\n    check_update = false\n"
        )
        with (directory / ".dvcignore").open("a") as file:
            file.write("__pycache__\n")
    # `dvc exp run` needs a commit. In an existing repository, committing is left to the user.
    if is_new_repository:
        run_tool("git", "add", ".dvc", ".dvcignore", *map(str, files))
        has_identity = run_tool("git", "var", "GIT_AUTHOR_IDENT", check=False)
        identity = ("-c", "user.name=gametape", "-c", "user.email=gametape@localhost")
        options = () if has_identity else identity
        run_tool("git", *options, "commit", "-m", "Start a gametape project")

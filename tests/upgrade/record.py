"""Writes the record of the current release: `python -m tests.upgrade.record`."""

from dataclasses import asdict

from gametape import __version__
from gametape.cli.project.defaults import get_defaults
from gametape.cli.project.files import hash_text
from gametape.cli.project.releases import RECORDS_DIRECTORY, Release
from gametape.cli.project.template import load_generated_files, load_params_template
from gametape.jsonfile import write_json


def build_current_release() -> Release:
    hashes = {path.as_posix(): hash_text(text) for path, text in load_generated_files().items()}
    return Release(__version__, hashes, get_defaults(), load_params_template().splitlines())


if __name__ == "__main__":
    record_path = RECORDS_DIRECTORY / f"{__version__}.json"
    if record_path.exists():
        raise SystemExit(
            f"{record_path} exists. If {__version__} has been released, increase __version__; "
            "otherwise delete the file."
        )
    write_json(record_path, asdict(build_current_release()))

"""The version of each kind of file that gametape stores."""

from pathlib import Path

from gametape.errors import GametapeError

# Incrementing a version needs a migration from the previous one, whose sample stays in
# tests/formats.
FORMAT_VERSIONS = {"episodes": 1, "checkpoint": 1, "export": 1, "league": 1}
PROMPTS_FILE = "prompts.safetensors"
"""Logged prompts in a training output. They are never exported or sent to MLflow."""


def check_format_version(path: Path, kind: str, version: object) -> None:
    if version is None:
        raise GametapeError(f"{path}: this is not gametape's {kind} format")
    if str(version) != str(FORMAT_VERSIONS[kind]):
        raise GametapeError(
            f"{path}: it has {kind} format {version}, and this gametape reads "
            f"{FORMAT_VERSIONS[kind]}; upgrade gametape"
        )

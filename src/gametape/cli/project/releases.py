"""A frozen record of each release's template, and which release a project belongs to."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gametape import __version__
from gametape.cli.project.files import hash_text, normalize_text, read_text
from gametape.cli.project.template import VERSION_FILE
from gametape.errors import GametapeError
from gametape.jsonfile import read_json

RECORDS_DIRECTORY = Path(__file__).with_name("records")


@dataclass(frozen=True)
class Release:
    """The content of `records/VERSION.json`, which never changes once it is released."""

    version: str
    file_hashes: dict[str, str]
    """`hash_text` of each generated file, by POSIX path."""
    defaults: dict[str, Any]
    """The default of every setting, by dotted key."""
    params_lines: list[str]
    """The `params.yaml` template."""


def load_releases() -> list[Release]:
    """Return all records, oldest first."""
    releases = [Release(**read_json(path)) for path in RECORDS_DIRECTORY.glob("*.json")]
    return sorted(releases, key=lambda release: _parse_version(release.version))


def detect_release(releases: list[Release]) -> Release:
    """Return the release that created or last upgraded the project in the working directory."""
    if (text := read_text(VERSION_FILE)) is None:
        return _infer_release(releases)
    version = normalize_text(text).strip()
    if re.fullmatch(r"\d+(\.\d+)+", version) and (
        _parse_version(version) > _parse_version(__version__)
    ):
        raise GametapeError(
            f"this project belongs to gametape {version} (see {VERSION_FILE}), which is newer "
            f"than the installed {__version__}. Install gametape {version} or later"
        )
    for release in releases:
        if release.version == version:
            return release
    versions = ", ".join(release.version for release in releases)
    raise GametapeError(
        f"{VERSION_FILE} must name the release that created the project ({versions}), "
        f"not {version[:40]!r}. Correct or delete it"
    )


def _infer_release(releases: list[Release]) -> Release:
    """Return the latest release that introduced the present content of a generated file.

    0.1.0 wrote no version file, and a later project may not have committed its own.
    """
    inferred = releases[0]
    earlier_files = set(inferred.file_hashes.items())
    for release in releases[1:]:
        for name, file_hash in release.file_hashes.items() - earlier_files:
            if hash_text(read_text(Path(name)) or "") == file_hash:
                inferred = release
        earlier_files |= release.file_hashes.items()
    return inferred


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))

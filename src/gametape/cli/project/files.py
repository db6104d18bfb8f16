"""Reads a project's text files, and applies planned changes to them."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from gametape.atomic_write import write_atomically
from gametape.errors import GametapeError


@dataclass(frozen=True)
class FileChange:
    path: Path
    text: str | None
    """The new content, or None to delete the file."""


def read_text(path: Path) -> str | None:
    """Return the exact content, or None if `path` does not exist.

    Bytes that are not UTF-8 survive a round trip through `apply_change`.
    """
    try:
        return path.read_bytes().decode("utf-8", "surrogateescape")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise GametapeError(f"cannot read {path}: {error.strerror}") from error


def normalize_text(text: str) -> str:
    """Remove the byte order mark and CRLF line endings, which a checkout or an editor may add."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def hash_text(text: str) -> str:
    return hashlib.sha256(normalize_text(text).encode("utf-8", "surrogateescape")).hexdigest()


def apply_change(change: FileChange) -> None:
    """Delete the file, or replace it atomically while keeping its mode and any symbolic link."""
    if change.text is None:
        change.path.unlink()
        return
    target = change.path.resolve()
    with write_atomically(target) as temporary_path:
        temporary_path.write_bytes(change.text.encode("utf-8", "surrogateescape"))
        if target.exists():
            shutil.copymode(target, temporary_path)

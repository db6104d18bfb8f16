"""Hashes of files, directories and settings."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gametape.jsonfile import read_json, write_json
from gametape.pipeline.config.encoding import encode_settings
from gametape.pipeline.paths import TEMPORARY

_CACHE_PATH = TEMPORARY / "hashes.json"


class FileHasher:
    """Computes MD5, as DVC does. Logs and models are large, so hashes are cached by `stat`."""

    def __init__(self) -> None:
        self._cache: dict[str, list[Any]] = {}
        with suppress(OSError, ValueError):
            self._cache = read_json(_CACHE_PATH)

    def hash_path(self, path: Path) -> str:
        """Hash a file, or the names and contents of a directory's files that are not hidden."""
        if path.is_dir():
            files = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
            entries = [
                (file.as_posix(), self.hash_path(path / file))
                for file in files
                if not any(part.startswith(".") for part in file.parts)
            ]
            return compute_md5(repr(entries).encode())
        stat = path.stat()
        signature = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
        key = str(path.resolve())
        if self._cache.get(key, [])[:-1] != signature:
            with path.open("rb") as file:
                self._cache[key] = [*signature, hashlib.file_digest(file, "md5").hexdigest()]
        return self._cache[key][-1]

    def save_cache(self) -> None:
        write_json(_CACHE_PATH, self._cache)


def hash_settings(value: Any) -> str:
    """Hash nested settings, independently of the order of their keys."""
    try:
        # Registered versions store this hash as their `task` tag, so this form must not change.
        text = json.dumps(value, sort_keys=True, default=str)
    except TypeError:  # a mapping's keys are of mixed types, or of a type that JSON rejects
        text = json.dumps(encode_settings(value), sort_keys=True)
    return compute_md5(text.encode())


def compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()

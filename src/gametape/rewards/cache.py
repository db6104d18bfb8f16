"""A cache of expensive scores. It stores hashes of the scored text, never the text."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from gametape.errors import GametapeError

T = TypeVar("T")
ResultBatches = Iterable[Sequence[tuple[int, Any]]]
"""Batches of (request index, response or None), in order of completion."""


class LabelCache:
    def __init__(self, file: Path | None) -> None:
        """With `file=None`, nothing is cached between calls."""
        self._file = file

    def get_or_compute(
        self, identity: Any, requests: Sequence[T], compute: Callable[[list[T]], ResultBatches]
    ) -> list[Any]:
        """Return each request's response, calling `compute` on those not cached for `identity`.

        Each batch is stored when it arrives. None is not stored, so a failed request is retried in
        the next call.
        """
        keys = [_compute_key([identity, request]) for request in requests]
        try:
            with closing(self._connect_database()) as database:
                responses = {key: _read_response(database, key) for key in set(keys)}
                missing = {
                    k: q for k, q in zip(keys, requests, strict=True) if responses[k] is None
                }
                missing_keys = list(missing)
                for batch in compute(list(missing.values())) if missing else ():
                    results = {
                        missing_keys[i]: response for i, response in batch if response is not None
                    }
                    rows = [(key, json.dumps(response)) for key, response in results.items()]
                    with database:
                        database.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)
                    responses |= results
        except sqlite3.Error as error:
            raise GametapeError(f"{self._file}: {error}") from error
        return [responses[key] for key in keys]

    def _connect_database(self) -> sqlite3.Connection:
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(self._file or ":memory:", timeout=60)
        database.execute(
            "CREATE TABLE IF NOT EXISTS answers (key PRIMARY KEY, value) WITHOUT ROWID"
        )
        return database


def _compute_key(value: Any) -> bytes:
    try:
        text = json.dumps(value, sort_keys=True, default=str)
    except TypeError:  # a mapping in the options has keys of mixed types, or dates
        text = repr(value)
    return hashlib.sha256(text.encode()).digest()


def _read_response(database: sqlite3.Connection, key: bytes) -> Any:
    row = database.execute("SELECT value FROM answers WHERE key = ?", (key,)).fetchone()
    return json.loads(row[0]) if row else None

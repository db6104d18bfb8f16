"""Episode storage: a directory with one Parquet file per split, written and read in batches."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gametape.episode import Episode, Splits
from gametape.formats import FORMAT_VERSIONS, check_format_version
from gametape.logs.splits import SPLITS
from gametape.logs.summary import Summary

# A batch ends when it reaches either limit.
BATCH_EPISODES, BATCH_CHARACTERS = 5000, 2**23
# Tool calls and schemas have no fixed shape, so these are stored as JSON text.
_JSON_COLUMNS = ("messages", "tools", "components", "fields")
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "group": pa.string(),
        "rewards": pa.list_(pa.float64()),
        "truncated": pa.bool_(),
        "model_labelled": pa.list_(pa.string()),
        "pair": pa.string(),
        **dict.fromkeys(_JSON_COLUMNS, pa.large_string()),
    },
    metadata={"gametape": str(FORMAT_VERSIONS["episodes"])},
)
_encode_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def save_episodes(directory: Path, episodes: Iterable[tuple[str, Episode]]) -> dict[str, Summary]:
    """Store (split name, episode) pairs, and return a summary of each split."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        writers = {
            s: stack.enter_context(closing(_Writer(_get_split_path(directory, s)))) for s in SPLITS
        }
        for split, episode in episodes:
            writers[split].write_episode(episode)
    return {split: writer.summary for split, writer in writers.items()}


def load_batches(directory: Path, split: str) -> Iterator[list[Episode]]:
    with _open_split(directory, split) as file:
        for batch in range(file.num_row_groups):
            yield [
                Episode(**row | {name: json.loads(row[name]) for name in _JSON_COLUMNS})
                for row in file.read_row_group(batch).to_pylist()
            ]


def load_episodes(directory: Path, split: str) -> Iterator[Episode]:
    return chain.from_iterable(load_batches(directory, split))


def load_splits(directory: Path) -> Splits:
    return Splits(load_episodes(directory, "train"), load_episodes(directory, "validation"))


def load_returns(directory: Path) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """Return the return and the integer group id of each labelled episode, over all splits."""
    files = (_open_split(directory, split) for split in SPLITS)
    table = pa.concat_tables(file.read(["rewards", "group"]) for file in files).drop_null()
    rewards, groups = (column.combine_chunks() for column in table.columns)
    returns = np.bincount(pc.list_parent_indices(rewards), rewards.flatten(), len(rewards))
    return returns.astype(np.float64), groups.dictionary_encode().indices.to_numpy()


def _open_split(directory: Path, split: str) -> pq.ParquetFile:
    file = pq.ParquetFile(path := _get_split_path(directory, split))
    version = (file.schema_arrow.metadata or {}).get(b"gametape")
    check_format_version(path, "episodes", version and version.decode())
    return file


def _get_split_path(directory: Path, split: str) -> Path:
    return directory / f"{split}.parquet"


class _Writer:
    def __init__(self, path: Path) -> None:
        self.summary = Summary()
        self._file = pq.ParquetWriter(path, _SCHEMA)
        self._rows: list[dict[str, Any]] = []
        self._characters = 0

    def write_episode(self, episode: Episode) -> None:
        self.summary.add_episode(episode)
        texts = {name: _encode_json(getattr(episode, name)) for name in _JSON_COLUMNS}
        self._rows.append(vars(episode) | texts)
        self._characters += sum(map(len, texts.values()))
        if len(self._rows) == BATCH_EPISODES or self._characters >= BATCH_CHARACTERS:
            self._flush_rows()

    def close(self) -> None:
        with self._file:
            self._flush_rows()

    def _flush_rows(self) -> None:
        rows, self._rows, self._characters = self._rows, [], 0
        if rows:
            self._file.write_table(pa.Table.from_pylist(rows, _SCHEMA))

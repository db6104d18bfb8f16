"""Reads the records of a JSON Lines, JSON, CSV, TSV or Parquet file, optionally gzipped."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from gametape.errors import GametapeError
from gametape.logs.records import NAMES, Record, normalize_name

MAX_LINE_CHARACTERS = 2**25
# A JSON document is parsed in one call, which takes several times its size in memory.
MAX_DOCUMENT_CHARACTERS = 2**28
MAX_TITLE_LINES, PARQUET_BATCH_SIZE = 100, 256


def detect_format(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix if suffix in _READERS else None


def read_records(path: Path) -> Iterator[Record]:
    if not (suffix := detect_format(path)):
        raise GametapeError(f"{path}: the name must end in {', '.join(_READERS)}, plus .gz or not")
    try:
        yield from _READERS[suffix](path)
    except (OSError, EOFError, zlib.error) as error:
        raise GametapeError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _open_text(path: Path, newline: str | None = None) -> IO[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    # Undecodable bytes are reported by `_validate_utf8`, which knows the line number.
    return opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline=newline)


def _read_lines(path: Path, newline: str | None = None) -> Iterator[str]:
    with _open_text(path, newline) as file:
        for number in count(1):
            if not (line := file.readline(MAX_LINE_CHARACTERS + 1)):
                return
            if len(line) > MAX_LINE_CHARACTERS:
                raise GametapeError(
                    f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters"
                )
            yield _validate_utf8(line, path, number)


def _validate_utf8(text: str, path: Path, first_line: int) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        raise GametapeError(f"{path}, line {line}: not UTF-8; save the file as UTF-8") from error
    return text


def _read_json_lines(path: Path) -> Iterator[Record]:
    file = str(path)
    for number, line in enumerate(_read_lines(path), 1):
        if not line.isspace():
            try:
                value = from_json(line.rstrip())
            except ValueError as error:
                cause = str(error).replace("at line 1 column", "at column")
                raise GametapeError(
                    f"{path}, line {number}: invalid JSON: {cause}. Each line must be one complete "
                    "JSON object; name the file .json if it is a single document"
                ) from error
            yield Record(value, file, "line", number)


def _read_json(path: Path) -> Iterator[Record]:
    with _open_text(path) as file:
        text = _validate_utf8(file.read(MAX_DOCUMENT_CHARACTERS + 1), path, 1)
    try:
        items = _extract_records(from_json(text))
    except ValueError as error:
        if str(error).startswith("trailing characters") or not text.strip():
            del text
            yield from _read_json_lines(path)  # `datasets` and Spark give JSON Lines this suffix
            return
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise GametapeError(
                f"{path}: longer than {MAX_DOCUMENT_CHARACTERS:,} characters; save it as JSON Lines"
            ) from error
        raise GametapeError(f"{path}: invalid JSON: {error}") from error
    yield from (Record(item, str(path), "item", i) for i, item in enumerate(items, 1))


def _extract_records(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    lists = {
        normalize_name(key): value for key, value in document.items() if isinstance(value, list)
    }
    if "samples" in lists and "rewards" in lists:  # the arguments of trlx.train
        if len(lists["samples"]) != len(lists["rewards"]):
            raise ValueError("'samples' and 'rewards' differ in length")
        pairs = zip(lists["samples"], lists["rewards"], strict=True)
        return [{"messages": sample, "reward": reward} for sample, reward in pairs]
    candidates = (
        lists[key] for key in lists.keys() - {"tools", "steps", "transitions", "trajectory"}
    )
    wrappers = [items for items in candidates if items and all(map(_is_record, items))]
    return wrappers[0] if len(wrappers) == 1 and "reward" not in document else [document]


def _is_record(item: Any) -> bool:
    """Return False for a message, which is recognised by its role key."""
    keys = {normalize_name(key) for key in item} if isinstance(item, dict) else {"role"}
    return keys.isdisjoint({"role", "from"}) or "conversationid" in keys


def _read_delimited(path: Path) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    lines, file = _read_lines(path, newline=""), str(path)
    leading_lines = enumerate(islice(lines, MAX_TITLE_LINES))
    skipped_count, header_line = next(
        (numbered_line for numbered_line in leading_lines if _is_header(numbered_line[1])), (0, "")
    )
    if not header_line:
        raise GametapeError(f"{path}: the file does not start with a header row")
    delimiter = max(",;\t|", key=header_line.count)
    # Databases write tab-separated text without quoting, and spreadsheets with it.
    is_unquoted = delimiter == "\t" and not _has_valid_quoting(path)
    quoting = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
    has_spaces = header_line.count(f"{delimiter} ") == header_line.count(delimiter) > 0
    dialect: dict[str, Any] = {
        "delimiter": delimiter,
        "quoting": quoting,
        "skipinitialspace": has_spaces,
    }
    rows = csv.reader(chain([header_line], lines), strict=True, **dialect)
    line = skipped_count + 1
    try:
        header = [name.strip() for name in next(rows)]
        if repeated := [name for name in {*header} if name and header.count(name) > 1]:
            raise csv.Error(f"there are two columns named '{repeated[0]}'")
        column_count = len(header)
        while True:
            line = skipped_count + rows.line_num + 1
            if (row := next(rows, None)) is None:
                return
            if any(row[column_count:]):
                raise csv.Error(
                    f"{len(row)} cells under {column_count} column names; is a quote missing?"
                )
            if "".join(row).strip() and row != header:
                cells = dict(zip(header, row + [""] * (column_count - len(row)), strict=False))
                yield Record(cells, file, "line", line, decimal_comma=delimiter == ";")
    except csv.Error as error:
        raise GametapeError(f"{path}, line {line}: {error}") from error


def _is_header(line: str) -> bool:
    """Return False for a blank line, a title, a comment, or Excel's `sep=;`."""
    names = [name for cell in re.split("[,;\t|]", line) if (name := cell.strip().strip('"'))]
    alone = len(names) == 1 and normalize_name(names[0]) in NAMES["messages"].split()
    return alone or (len(names) > 1 and not line.startswith("# "))


def _has_valid_quoting(path: Path) -> bool:
    try:
        return all(True for _ in csv.reader(_read_lines(path, ""), delimiter="\t", strict=True))
    except csv.Error:
        return False


def _read_parquet(path: Path) -> Iterator[Record]:
    import pyarrow as pa  # imported here because it doubles the start-up time of `inspect`
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            batches = (batch.to_pylist() for batch in file.iter_batches(PARQUET_BATCH_SIZE))
            for number, row in enumerate(chain.from_iterable(batches), 1):
                yield Record(_drop_nested_nulls(row), str(path), "row", number)
    except pa.ArrowException as error:
        raise GametapeError(f"{path}: {error}") from error


def _drop_nested_nulls(value: Any, depth: int = 0) -> Any:
    """Parquet gives each tool call the argument names of all other calls, with null values."""
    if isinstance(value, list):
        return [_drop_nested_nulls(item, depth) for item in value]
    if not isinstance(value, dict):
        return value
    items = (pair for pair in value.items() if pair[1] is not None or depth < 2)
    return {key: _drop_nested_nulls(item, depth + 1) for key, item in items}


_READERS: dict[str, Callable[[Path], Iterator[Record]]] = {
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json,
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".parquet": _read_parquet,
}

"""Resolves a file, directory, glob or Hugging Face Hub dataset to log files."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gametape.errors import GametapeError
from gametape.logs.formats import detect_format

_HUB = re.compile(
    r"(?P<scheme>hf://datasets/)?(?P<name>\w[\w.-]*/[\w.-]+)(@(?P<revision>[^/]+))?(/(?P<inside>.+))?"
)
# The files that `datasets` writes beside the data.
_METADATA_FILES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}


@dataclass(frozen=True)
class Source:
    files: list[Path]
    commit: str | None = None
    """Set for a dataset on the Hub."""


def find_source(text: str) -> Source:
    """Local paths take precedence. A Hub name without a revision is its latest commit."""
    path = Path(text).expanduser()
    if path.is_file():
        return Source([path])
    if path.is_dir():
        return Source(_list_log_files([path], text))
    if matches := glob.glob(str(path), recursive=True):  # noqa: PTH207, as Path has no absolute patterns
        return Source(_list_log_files(map(Path, matches), text))
    hub = _HUB.fullmatch(text)
    # A mistyped local path, such as `data/logs.jsonl`, must not be sent to the Hub.
    is_local_path = detect_format(path) or Path(path.parts[0] if path.parts else "").exists()
    if hub and (hub["scheme"] or not (hub["inside"] or is_local_path)):
        return _download_dataset(hub["name"], hub["revision"], hub["inside"], text)
    raise GametapeError(f"{text}: no such file or directory")


def _list_log_files(roots: Iterable[Path], text: str) -> list[Path]:
    def is_visible(path: Path, root: Path) -> bool:
        return not any(part.startswith((".", "_")) for part in path.relative_to(root).parts)

    files = {
        path
        for root in roots
        for path in (root.rglob("*") if root.is_dir() else [root])
        if path.is_file()
        and detect_format(path)
        and path.name not in _METADATA_FILES
        and is_visible(path, root)
    }
    if not files:
        raise GametapeError(f"{text}: no JSON, JSON Lines, CSV, TSV or Parquet file found")
    return sorted(files, key=_get_natural_sort_key)


def _get_natural_sort_key(path: Path) -> list[int | str]:
    """Sort part-2 before part-10, because a conversation's rows may continue in the next file."""
    parts = re.split(r"([0-9]+)", path.as_posix())
    return [*(int(part) if i % 2 else part for i, part in enumerate(parts)), -1, str(path)]


def _download_dataset(name: str, revision: str | None, inside: str | None, text: str) -> Source:
    from huggingface_hub import snapshot_download

    default_patterns = [f"*.{suffix}*" for suffix in ("json", "ndjson", "csv", "tsv", "parquet")]
    patterns = [inside, f"{inside.rstrip('/')}/*"] if inside else default_patterns
    try:
        directory = Path(
            snapshot_download(name, repo_type="dataset", revision=revision, allow_patterns=patterns)
        )
    except (OSError, ValueError) as error:
        raise GametapeError(
            f"{text}: no such file or directory, and the Hugging Face Hub did not give a "
            f"dataset of that name ({type(error).__name__})"
        ) from error
    return Source(
        _list_log_files(directory.glob(inside) if inside else [directory], text),
        commit=directory.name,
    )

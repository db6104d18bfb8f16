"""Resolves a command's POLICY argument to an export."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gametape.errors import GametapeError
from gametape.export.manifest import ADAPTER, MANIFEST, SELFPLAY, Manifest, Variant
from gametape.jsonfile import read_json
from gametape.pipeline import paths
from gametape.release.model_uri import parse_model_uri


@contextmanager
def resolve_export(policy_name: str | None) -> Iterator[tuple[Path, Variant]]:
    """Yield the export's directory and variant. A downloaded export is deleted afterwards.

    `policy_name` is a name from the results table, a directory or a `models:/` URI. None selects
    the challenger of the latest pipeline run.
    """
    if not policy_name or (uri := parse_model_uri(policy_name)) is None:
        yield _find_local_export(policy_name or _get_challenger_method())
        return
    from gametape.cli.registry import open_registry

    with tempfile.TemporaryDirectory() as temporary_directory:
        with open_registry(uri.name) as registry:
            version = registry.resolve_version(uri.version)
            export_directory = registry.download_export(version, Path(temporary_directory))
        yield export_directory, "plain"


def _get_challenger_method() -> str:
    path = paths.PROMOTION / paths.METRICS
    if not path.exists():
        raise GametapeError(
            "no finished run in this directory. Run `dvc repro`, or pass an export's directory"
        )
    if "method" not in (promotion := read_json(path)):  # self-play has one result per role
        methods = ", ".join(result["method"] for result in promotion.values())
        raise GametapeError(f"each role has its own challenger; pass one of {methods} as POLICY")
    return promotion["method"]


def _find_local_export(policy_name: str) -> tuple[Path, Variant]:
    """`policy_name` is an export's directory, or a results name with an optional parent path."""
    path = Path(policy_name)
    export_directory = path.parent if path.name == ADAPTER else path
    if (export_directory / MANIFEST).is_file():
        return export_directory, "plain"
    parent_directory = paths.EXPORT if policy_name == path.name else path.parent
    available = {
        name: (manifest_path.parent, variant)
        for manifest_path in sorted(parent_directory.glob(f"*/{MANIFEST}"))
        + sorted(parent_directory.glob(f"{SELFPLAY}/*/{MANIFEST}"))
        for name, variant in Manifest.load(manifest_path.parent).policies.items()
    }
    if path.name not in available:
        raise GametapeError(
            f"'{policy_name}' is not an export. Available: {', '.join(available) or 'none'}"
        )
    return available[path.name]

"""Loads the adapters that `league.opponents` names."""

import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

from gametape.errors import GametapeError
from gametape.export.manifest import ADAPTER, MANIFEST, Manifest
from gametape.models.backbone import Backbone
from gametape.models.loading.hub import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from gametape.pipeline.factories.opponents import SETTING, OpponentSource
from gametape.release.registry import Registry
from gametape.selfplay.opponent import FrozenOpponent
from gametape.selfplay.settings import LeagueSettings
from gametape.tracking.connection import translate_tracking_outage


def load_opponents(settings: LeagueSettings, backbone: Backbone) -> list[FrozenOpponent]:
    return [
        _load_opponent(reference, backbone, f"{role}-given-{number}", role)
        for role, references in settings.opponents.items()
        for number, reference in enumerate(references, 1)
    ]


def _load_opponent(reference: str, backbone: Backbone, name: str, role: str) -> FrozenOpponent:
    source = OpponentSource.parse_reference(reference)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = _fetch_adapter(source, Path(temporary_directory))
        if (directory.parent / MANIFEST).exists():
            _check_manifest(Manifest.load(directory.parent), reference, backbone, role)
        try:
            return FrozenOpponent.load(directory, backbone, name, role)
        except GametapeError as error:
            message = str(error).replace(str(directory), reference)
            raise GametapeError(f"{SETTING}: {message}") from error


def _fetch_adapter(source: OpponentSource, temporary_directory: Path) -> Path:
    """Return the adapter's directory. A registered version is put in `temporary_directory`."""
    if not source.revision:
        return Path(source.name)
    if source.registered:
        with translate_tracking_outage():
            registry = Registry(source.name)
            return registry.download_export(source.revision, temporary_directory) / ADAPTER
    files = [ADAPTER_CONFIG, ADAPTER_WEIGHTS]
    return Path(snapshot_download(source.name, revision=source.revision, allow_patterns=files))


def _check_manifest(manifest: Manifest, reference: str, backbone: Backbone, role: str) -> None:
    if manifest.model.quantization != backbone.settings.quantization:
        raise GametapeError(
            f"{SETTING}: '{reference}' was trained with model.quantization "
            f"{manifest.model.quantization}, not {backbone.settings.quantization}"
        )
    if manifest.role not in (None, role):
        raise GametapeError(f"{SETTING}: '{reference}' plays {manifest.role}, not {role}")

"""Stores exports as versions in MLflow's model registry, and tracks the champion."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import mlflow

from gametape.errors import GametapeError
from gametape.release.lock import lock_registered_model
from gametape.release.packaging import EXPORT_ARTIFACT_PATH, compute_export_digest, log_package

CHALLENGER, CHAMPION = "challenger", "champion"
# Tags of a model version.
TASK_TAG, PROMOTED_TAG, ROLLED_BACK_TAG = "task", "promoted", "rolled_back"
_DIGEST_TAG = "export_sha256"
# A tag of the registered model: the previous champions, oldest first.
_HISTORY_TAG = "earlier_champions"
_MAX_HISTORY_LENGTH = 200  # keeps the tag within MLflow's length limit


class Registry:
    """One registered model. A `version` is a version number, as a string."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._client = mlflow.MlflowClient()

    def get_champion(self) -> str | None:
        version = (model := self._find_model()) and model.aliases.get(CHAMPION)
        return str(version) if version else None

    def resolve_version(self, version_or_alias: str) -> str:
        """Return the version number. Raise `GametapeError` if there is no such version."""
        aliases = getattr(self._find_model(), "aliases", {})
        if not (version := str(aliases.get(version_or_alias, version_or_alias))).isdecimal():
            raise GametapeError(f"'{self.name}' has no version or alias '{version_or_alias}'")
        self.get_tags(version)  # raises if the version does not exist
        return version

    def get_tags(self, version: str) -> Mapping[str, str]:
        with self._translate_errors(version):
            return self._client.get_model_version(self.name, version).tags

    def register_export(
        self, export_directory: Path, run_id: str, tags: Mapping[str, str], results: str = ""
    ) -> str:
        """Make an export the challenger, and return its version.

        An export that is already registered keeps its version. `results` is Markdown for the
        version's description and model card.
        """
        # Hash and upload before taking the lock, because both are slow.
        digest = compute_export_digest(export_directory)
        is_registered = self.find_version_by_digest(digest) is not None
        package: Any = None if is_registered else log_package(export_directory, run_id, results)
        with lock_registered_model(self._client, self.name):
            if not self._find_model():
                self._client.create_registered_model(self.name)
            if not (version := self.find_version_by_digest(digest)):
                model_version = self._client.create_model_version(
                    self.name,
                    package.model_uri,
                    run_id,
                    {**tags, _DIGEST_TAG: digest},
                    description=results,
                    model_id=package.model_id,
                )
                version = str(model_version.version)
            self._client.set_registered_model_alias(self.name, CHALLENGER, version)
        return version

    def find_version_by_digest(self, digest: str) -> str | None:
        """Return the version whose export has this `compute_export_digest`, if any."""
        query = f"name = '{self.name}' and tags.{_DIGEST_TAG} = '{digest}'"
        model_versions = self._client.search_model_versions(query)
        return str(model_versions[0].version) if model_versions else None

    def set_tags(self, version: str, tags: Mapping[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self.name, version, key, value)

    def set_champion(self, version: str, reason: str, *, expected_champion: str | None) -> bool:
        """Make `version` the champion. Return False if the champion is not `expected_champion`."""
        with lock_registered_model(self._client, self.name):
            if self.get_champion() != expected_champion:
                return False
            if ROLLED_BACK_TAG in self.get_tags(version):
                self._client.delete_model_version_tag(self.name, version, ROLLED_BACK_TAG)
            self.set_tags(version, {PROMOTED_TAG: _add_timestamp(reason)})
            self._save_history([*self._load_history(), *filter(None, [expected_champion])])
            self._client.set_registered_model_alias(self.name, CHAMPION, version)
        return True

    def roll_back(self, reason: str) -> tuple[str, str]:
        """Restore the previous champion. Return the rolled-back and the restored version."""
        with lock_registered_model(self._client, self.name):
            if (champion := self.get_champion()) is None:
                raise GametapeError(f"'{self.name}' has no champion")
            history = [version for version in self._load_history() if version != champion]
            if not history:
                raise GametapeError(
                    f"version {champion} is the first champion of '{self.name}', so there is no "
                    "previous champion to restore"
                )
            restored_version = history.pop()
            with self._translate_errors(restored_version):
                self._client.set_registered_model_alias(self.name, CHAMPION, restored_version)
            self.set_tags(champion, {ROLLED_BACK_TAG: _add_timestamp(reason)})
            self._save_history(history)
        return champion, restored_version

    def download_export(self, version: str, output_directory: Path) -> Path:
        """Download the export of `version`, without the packaged code, and return its path."""
        with self._translate_errors(version):
            model_uri = self._client.get_model_version_download_uri(self.name, version)
            uri = f"{model_uri}/{EXPORT_ARTIFACT_PATH}"
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(output_directory)))

    def _find_model(self) -> Any:
        try:
            return self._client.get_registered_model(self.name)
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def _load_history(self) -> list[str]:
        return json.loads(self._find_model().tags.get(_HISTORY_TAG, "[]"))

    def _save_history(self, history: list[str]) -> None:
        value = json.dumps(history[-_MAX_HISTORY_LENGTH:])
        self._client.set_registered_model_tag(self.name, _HISTORY_TAG, value)

    @contextmanager
    def _translate_errors(self, version: str) -> Iterator[None]:
        """Raise MLflow's client errors as a `GametapeError` that names `version`."""
        try:
            yield
        except mlflow.MlflowException as error:
            if error.get_http_status_code() >= 500:
                raise  # an outage, whose message may contain the server's URI and password
            raise GametapeError(f"models:/{self.name}/{version}: {error.message}") from error


def _add_timestamp(reason: str) -> str:
    return f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC: {reason}"

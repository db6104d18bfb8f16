"""Locates the adapters that `league.opponents` names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gametape.errors import GametapeError
from gametape.export.manifest import ADAPTER
from gametape.models.loading.hub import ADAPTER_CONFIG, locate_model
from gametape.release.model_uri import parse_model_uri

SETTING = "league.opponents"


@dataclass(frozen=True)
class OpponentSource:
    name: str
    """A directory, a Hub name or a registered model."""
    revision: str | None
    """The Hub commit or the registered version."""
    registered: bool = False

    @classmethod
    def parse_reference(cls, reference: str) -> Self:
        """Parse `models:/NAME/NUMBER`, a directory, or a Hub name with an optional `@REVISION`."""
        try:
            uri = parse_model_uri(reference)
        except GametapeError as error:
            raise _create_version_error(reference) from error
        if uri:
            if "@" in reference or not uri.version.isdecimal():
                raise _create_version_error(reference)
            return cls(uri.name, uri.version, registered=True)
        if (directory := Path(reference).expanduser()).is_dir():
            is_export = (directory / ADAPTER).is_dir()
            name, revision = str(directory / ADAPTER if is_export else directory), ""
        else:
            name, _, revision = reference.partition("@")
        return cls(*locate_model(name, revision or None, SETTING, ADAPTER_CONFIG))


def _create_version_error(reference: str) -> GametapeError:
    return GametapeError(
        f"{SETTING}: write '{reference}' as models:/NAME/NUMBER, because an alias can be reassigned"
    )

"""Loads user code that is referenced as `module:attribute`."""

import pkgutil
from typing import Any

from gametape.errors import GametapeError


def load_plugin(reference: str, setting: str) -> Any:
    """Import `reference`. An error names `setting`."""
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise GametapeError(f"{setting}: cannot import '{reference}': {error}") from error

"""MLflow's `models:/` URIs, parsed without importing MLflow."""

import re
from dataclasses import dataclass

from gametape.errors import GametapeError


@dataclass(frozen=True)
class ModelUri:
    name: str
    version: str
    """A version number or an alias."""


def parse_model_uri(text: str) -> ModelUri | None:
    """Return None if `text` does not use the `models:` scheme."""
    if not text.startswith("models:"):
        return None
    if not (match := re.fullmatch(r"models:/([\w.-]+)[/@]([\w-]+)", text)):
        raise GametapeError(
            f"'{text}' must have the form models:/NAME/NUMBER or models:/NAME@ALIAS"
        )
    return ModelUri(match[1], match[2])

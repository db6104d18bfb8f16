"""Resolves a project's settings: its overrides, merged over the defaults."""

from collections.abc import Mapping
from typing import Any

from gametape.pipeline.config.params import read_yaml, require_mapping, validate_settings
from gametape.pipeline.config.schema import Params
from gametape.pipeline.paths import PARAMS


def resolve_params(overrides: Mapping[str, Any] | None) -> Params:
    """Merge `overrides`, which has the structure of `params.yaml`, over the defaults."""
    return validate_settings(require_mapping(overrides, PARAMS), Params)


def load_params() -> Params:
    """Resolve the `params.yaml` in the working directory."""
    return resolve_params(read_yaml(PARAMS))

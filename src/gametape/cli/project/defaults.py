"""Settings as flat mappings from dotted keys, such as `sft.fit.epochs`, to values."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from gametape.pipeline.config.resolution import resolve_params


def get_defaults() -> dict[str, Any]:
    """Return the installed release's default for every setting."""
    return _flatten_settings(resolve_params({}))


def _flatten_settings(settings: BaseModel, prefix: str = "") -> dict[str, Any]:
    """Descend into sections only. A free-form mapping, such as `env.options`, is one value."""
    values: dict[str, Any] = {}
    for name, dumped in settings.model_dump(mode="json").items():
        if isinstance(section := getattr(settings, name), BaseModel):
            values |= _flatten_settings(section, f"{prefix}{name}.")
        else:
            values[prefix + name] = dumped
    return values


def list_sections(keys: Iterable[str]) -> set[str]:
    """Return the sections that contain `keys`: `sft` and `sft.fit` for `sft.fit.epochs`."""
    return {key[:index] for key in keys for index, character in enumerate(key) if character == "."}

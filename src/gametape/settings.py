"""The base class of all settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

UNKNOWN_KEY = "extra_forbidden"


class Settings(BaseModel):
    """Immutable settings that reject unknown keys.

    A mapping given for a nested section is merged over that field's default instance, and None
    selects the default. Lists, free-form mappings and `Settings` instances replace the default.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _merge_defaults(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        defaults = {name: field.default for name, field in cls.model_fields.items()}
        return {key: _merge_value(defaults.get(key), value) for key, value in values.items()}


def _merge_value(default: Any, override: Any) -> Any:
    # YAML parses a section with nothing under it as None.
    if override is None and isinstance(default, Settings | dict):
        return default
    if isinstance(default, Settings) and isinstance(override, Mapping):
        defaults = dict(default)
        return defaults | {
            key: _merge_value(defaults.get(key), value) for key, value in override.items()
        }
    return override


def select_primary_error(error: ValidationError) -> ErrorDetails:
    """Return the error to report. A misspelt key is also a missing key, so unknown keys win."""
    details = min(error.errors(), key=lambda details: details["type"] != UNKNOWN_KEY)
    details["msg"] = details["msg"].removeprefix("Value error, ")
    return details

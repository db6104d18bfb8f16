"""A reversible encoding of settings as JSON data.

Free-form mappings can have any YAML key, as in `{1: -1, skipped: null}`. JSON has only string keys,
and DVC hashes parameters with `json.dumps(sort_keys=True)`, which fails on mixed keys. So a key or
value that JSON cannot represent becomes a string: a prefix and its YAML text, as in `!yaml 1`.
"""

import io
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from ruamel.yaml import YAML

_PREFIX = "!yaml "


def encode_settings(value: Any) -> Any:
    """Return `value` with only string keys and JSON values."""
    if isinstance(value, Mapping):
        return {_encode_as_string(key): encode_settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode_settings(item) for item in value]
    if isinstance(value, PurePath):
        return _encode_as_string(value.as_posix())
    is_finite_float = isinstance(value, float) and math.isfinite(value)
    if value is None or isinstance(value, int) or is_finite_float:
        return value
    return _encode_as_string(value)


def decode_settings(value: Any) -> Any:
    """Invert `encode_settings`. Tuples come back as lists, and paths as strings."""
    if isinstance(value, Mapping):
        return {_decode_key(key): decode_settings(item) for key, item in value.items()}
    if isinstance(value, list):
        return [decode_settings(item) for item in value]
    if isinstance(value, str) and value.startswith(_PREFIX):
        return YAML(typ="safe").load(f"[{value.removeprefix(_PREFIX)}]")[0]
    return value


def _encode_as_string(value: Any) -> str:
    if isinstance(value, str) and not value.startswith(_PREFIX):
        return value
    yaml, output = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = True
    yaml.dump([value], output)  # a bare scalar would be followed by a document end marker
    return _PREFIX + output.getvalue().strip()[1:-1]


def _decode_key(key: str) -> Any:
    decoded = decode_settings(key)
    return tuple(decoded) if isinstance(decoded, list) else decoded

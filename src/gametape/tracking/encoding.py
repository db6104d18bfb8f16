"""Encodes arbitrary keys and values so that MLflow accepts them, without losing information.

Parameter, metric and tag names contain user text, such as the names of reward components. A name
that MLflow rejects is replaced by a readable approximation that ends in a digest, and the tag
`gametape.name.DIGEST` holds the original keys. A value that is too long continues under the names
`NAME.part2`, `NAME.part3` and so on.
"""

import hashlib
import posixpath
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

# The limits and the character set are those of `mlflow.utils.validation`.
MAX_NAME_LENGTH = 250
MAX_PARAM_VALUE_LENGTH = 6000
MAX_TAG_VALUE_LENGTH = 8000
_INVALID_CHARACTER = re.compile(r"[^/\w.\- ]" if sys.platform == "win32" else r"[^/\w.\- :]")

ORIGINAL_NAME_TAG_PREFIX = "gametape.name."
DIGEST_LENGTH = 12

T = TypeVar("T")
KeyPath = tuple[Any, ...]
"""The keys that lead to a value in nested mappings."""


@dataclass(frozen=True)
class EncodedValues(Generic[T]):
    values: dict[str, T] = field(default_factory=dict)
    name_tags: dict[str, str] = field(default_factory=dict)
    """Tags that hold the original keys of the names that were replaced."""


def encode_params(params: Mapping[Any, Any]) -> EncodedValues[str]:
    """Flatten nested `params`, joining their keys with dots."""
    return _assign_names(_split_long_values(_flatten_mapping(params), MAX_PARAM_VALUE_LENGTH))


def encode_metrics(metrics: Mapping[Any, float]) -> EncodedValues[float]:
    return _assign_names(_flatten_mapping(metrics))


def encode_tags(tags: Mapping[Any, Any]) -> dict[str, str]:
    """Return the encoded `tags`, together with the tags that hold their original names."""
    encoded = _assign_names(_split_long_values(_flatten_mapping(tags), MAX_TAG_VALUE_LENGTH))
    return encoded.values | (encode_tags(encoded.name_tags) if encoded.name_tags else {})


def _flatten_mapping(
    mapping: Mapping[Any, Any], parent_keys: KeyPath = ()
) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            yield from _flatten_mapping(value, (*parent_keys, key))
        else:
            yield (*parent_keys, key), value


def _split_long_values(
    items: Iterable[tuple[KeyPath, Any]], max_length: int
) -> Iterator[tuple[KeyPath, str]]:
    for keys, value in items:
        # No database stores a lone surrogate, and PostgreSQL does not store NUL.
        text = str(value).encode(errors="backslashreplace").decode().replace("\0", r"\x00")
        yield keys, text[:max_length]
        for part_number, start in enumerate(range(max_length, len(text), max_length), 2):
            yield (*keys, f"part{part_number}"), text[start : start + max_length]


def _assign_names(items: Iterable[tuple[KeyPath, T]]) -> EncodedValues[T]:
    encoded = EncodedValues[T]()
    for keys, value in items:
        name = ".".join(map(str, keys))
        # Different keys can give one name: 1 and "1", or {"a.b": x} and {"a": {"b": x}}.
        if not _is_valid_name(name) or name in encoded.values:
            original_keys = repr(list(keys))
            digest = hashlib.sha256(original_keys.encode()).hexdigest()[:DIGEST_LENGTH]
            name = f"{_sanitize_name(name)[: MAX_NAME_LENGTH - DIGEST_LENGTH - 1]}-{digest}"
            encoded.name_tags[ORIGINAL_NAME_TAG_PREFIX + digest] = original_keys
        encoded.values[name] = value
    return encoded


def _is_valid_name(name: str) -> bool:
    """MLflow may use a name as a file path, so it must also be a normalized relative path."""
    return (
        len(name) <= MAX_NAME_LENGTH
        and not _INVALID_CHARACTER.search(name)
        and name == posixpath.normpath(name)
        and name != "."
        and not name.startswith(("..", "/"))
    )


def _sanitize_name(name: str) -> str:
    """Replace invalid characters, and path segments that are empty or start with a dot."""
    segments = _INVALID_CHARACTER.sub(_replace_character, name).split("/")
    return "/".join(re.sub(r"^\.+|^$", "_", segment) for segment in segments)


def _replace_character(match: re.Match[str]) -> str:
    """Return the Unicode name of a symbol such as an emoji, and an underscore for the rest."""
    if unicodedata.category(match[0]) != "So":
        return "_"
    return unicodedata.name(match[0], "_").lower().replace(" ", "_")

"""Reads, edits and validates YAML settings.

Every stage imports this module, so it must not import the schema: each section's settings module
would then be in every stage's fingerprint.
"""

import difflib
import io
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, CommentedMap, CommentToken, YAMLError
from ruamel.yaml.error import CommentMark

from gametape.errors import GametapeError
from gametape.pipeline.paths import PARAMS
from gametape.settings import UNKNOWN_KEY, select_primary_error

T = TypeVar("T")

# Indices in ruamel.yaml's list of the comments of one key.
_COMMENT_BEFORE, _COMMENT_AFTER = 1, 2


def read_yaml(path: Path) -> Any:
    """Parse `path` as YAML 1.2, as DVC does, so that `1e-4` is a number."""
    return _parse_file(YAML(typ="safe"), path)


def read_yaml_mapping(path: Path) -> Mapping[Any, Any]:
    """Parse `path`, which must be empty or hold a mapping."""
    return require_mapping(read_yaml(path), path)


def require_mapping(document: Any, path: Path) -> Mapping[Any, Any]:
    """Return the `document` parsed from `path`, or an empty mapping if it is None."""
    if document is not None and not isinstance(document, Mapping):
        raise GametapeError(f"{path}: expected a mapping of keys to values, got {document!r:.60}")
    return document or {}


def _parse_file(yaml: YAML, path: Path) -> Any:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return yaml.load(file)
    except (OSError, ValueError, YAMLError) as error:
        raise GametapeError(f"{path}: {error}") from error


def update_params_file(path: Path, overlay: Mapping[str, Any]) -> None:
    """Merge `overlay` into the file at `path`, adding missing keys and keeping the comments."""
    if not overlay:
        return
    yaml, output = YAML(), io.StringIO()
    yaml.width = 4096  # no line folding
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = _parse_file(yaml, path)
    if require_mapping(document, path):
        _detach_section_separators(document)
    else:
        document = {}
        lines = path.read_text("utf-8-sig").splitlines()
        output.writelines(f"{line}\n" for line in lines if line.lstrip().startswith("#"))
    _merge_overlay(document, overlay)
    yaml.dump(document, output)
    newline = "\r\n" if b"\r\n" in path.read_bytes() else "\n"
    path.write_text(output.getvalue(), encoding="utf-8", newline=newline)


def _detach_section_separators(document: CommentedMap) -> None:
    """Attach the blank and comment lines after each section to the key that follows them.

    ruamel.yaml attaches them to the section's last key, so an added key would come after them.
    """
    for key, next_key in pairwise(document):
        section = document
        while isinstance(section[key], CommentedMap) and section[key]:
            section, key = section[key], [*section[key]][-1]
        comments = section.ca.items.get(key)
        if section is document or not comments or not (token := comments[_COMMENT_AFTER]):
            continue
        line_end, _, separator = token.value.partition("\n")
        if line_end and separator:
            token.value = f"{line_end}\n"
            next_comments = document.ca.items.setdefault(next_key, [None] * 4)
            next_comments[_COMMENT_BEFORE] = [
                CommentToken(separator, CommentMark(0)),
                *(next_comments[_COMMENT_BEFORE] or ()),
            ]


def _merge_overlay(target: dict[str, Any], overlay: Mapping[str, Any]) -> None:
    for key, value in overlay.items():
        if isinstance(value, Mapping) and isinstance(target.get(key), dict):
            _merge_overlay(target[key], value)
        else:
            target[key] = value


def validate_settings(value: Any, settings_type: type[T], *key: str, place: str = str(PARAMS)) -> T:
    """Return `value` as a `settings_type`. An error names `place` and the full path from `key`."""
    adapter = TypeAdapter(settings_type)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        details = select_primary_error(error)
        setting = ".".join(map(str, (*key, *details["loc"])))
        if details["type"] == UNKNOWN_KEY:
            message = "unknown setting" + _suggest_key(adapter, str(details["loc"][-1]))
        else:
            is_section = details["type"] == "model_type"
            message = "expected a mapping of keys to values" if is_section else details["msg"]
            if not isinstance(details["input"], dict):
                message += f" (it is {details['input']!r})"
        raise GametapeError(": ".join(filter(None, [place, setting, message]))) from error


def _suggest_key(adapter: TypeAdapter[Any], key: str) -> str:
    schema = adapter.json_schema()
    sections = [schema, *schema.get("$defs", {}).values()]
    valid_keys = {name for section in sections for name in section.get("properties", ())}
    if key in valid_keys:
        return " in this section"
    matches = difflib.get_close_matches(key, valid_keys, n=1)
    return f"; did you mean '{matches[0]}'?" if matches else ""

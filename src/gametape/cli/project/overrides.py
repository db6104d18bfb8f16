"""Extracts the values and comments that a user or a preset wrote in a settings file."""

import io
import textwrap
from collections import defaultdict
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, YAMLError

from gametape.cli.project.yaml_layout import EntrySpan, find_comments, locate_entries


@dataclass
class Overrides:
    """What is written over the `params.yaml` template, by dotted key."""

    value_texts: dict[str, str] = field(default_factory=dict)
    """The YAML after each key's colon, indented as for a key in column 0."""
    comments_above: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    inline_comments: dict[str, str] = field(default_factory=dict)
    header: list[str] = field(default_factory=list)
    footer: list[str] = field(default_factory=list)


def parse_values(text: str, sections: Container[str]) -> dict[str, Any]:
    """Return the value of each setting by dotted key, with aliases expanded."""

    def flatten_mapping(mapping: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in mapping.items():
            if (key := f"{prefix}{name}") in sections and isinstance(value, dict | None):
                values |= flatten_mapping(value or {}, f"{key}.")
            else:
                values[key] = value
        return values

    return flatten_mapping(YAML(typ="safe").load(text) or {}, "")


def extract_overrides(
    text: str,
    values: Mapping[str, Any],
    sections: Container[str],
    ignored_comments: Collection[str] = (),
) -> Overrides:
    """Collect `values` as they are written in `text`, and all comments but `ignored_comments`."""
    text = _remove_comments(text, ignored_comments)
    spans, overrides = locate_entries(text, sections), Overrides()
    copied_spans = []
    for key, value in values.items():
        if key in spans and _parses_to(source := _get_value_text(text, spans[key]), value):
            overrides.value_texts[key] = source
            copied_spans.append(spans[key])
        else:  # it depends on an anchor elsewhere in the file
            overrides.value_texts[key] = _dump_value(value)

    for offset, comment in find_comments(text).items():
        if any(span.start < offset < span.end for span in copied_spans):
            continue
        previous_keys = [key for key, span in spans.items() if span.start < offset]
        next_keys = [key for key, span in spans.items() if span.start > offset]
        is_inline = bool(text[:offset].rpartition("\n")[2].strip())
        if not previous_keys:
            overrides.header.append(comment)
        elif offset < spans[key := previous_keys[-1]].end and key not in sections:
            overrides.comments_above[key].append(comment)
        elif is_inline and key not in overrides.inline_comments:
            overrides.inline_comments[key] = comment
        elif next_keys:
            overrides.comments_above[next_keys[0]].append(comment)
        else:
            overrides.footer.append(comment)
    return overrides


def _remove_comments(text: str, comments: Collection[str]) -> str:
    for offset, comment in reversed(find_comments(text).items()):
        if comment in comments:
            line_remainder = text[offset:].partition("\n")[0]
            text = text[:offset].rstrip(" \t") + text[offset + len(line_remainder) :]
    return text


def _get_value_text(text: str, span: EntrySpan) -> str:
    first_line, *other_lines = text[span.value_start : span.end].split("\n")
    return "\n".join([first_line, *(line.removeprefix(" " * span.column) for line in other_lines)])


def _parses_to(value_text: str, expected: Any) -> bool:
    """Whether `value_text` means `expected` inside a section and before a blank line."""
    document = "section:\n" + textwrap.indent(f"key:{value_text}", "  ") + "\n\n"
    try:
        return repr(YAML(typ="safe").load(document)) == repr({"section": {"key": expected}})
    except YAMLError:
        return False


def _dump_value(value: Any) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = None  # block style, except for the innermost collections
    yaml.width = 2**20
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    if not isinstance(value, dict | list):
        yaml.dump([value], stream)  # a bare scalar would be followed by a document end marker
        return " " + stream.getvalue().strip()[1:-1]
    yaml.dump(value, stream)
    text = stream.getvalue().rstrip()
    return f" {text}" if text.startswith(("{", "[")) else "\n" + textwrap.indent(text, "  ")

"""Locates the keys, values and comments in the text of a settings file."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, MappingNode


@dataclass(frozen=True)
class EntrySpan:
    """Character offsets of one `key: value` pair."""

    start: int
    value_start: int
    """The offset after the colon."""
    end: int
    column: int


def locate_entries(text: str, sections: Container[str]) -> dict[str, EntrySpan]:
    """Return the span of each section and setting by dotted key, in file order.

    Keys that a section obtains through an alias or a merge key have no span.
    """
    tokens = _scan_tokens(text)

    def visit_mapping(node: Any, prefix: str, limit: int) -> Iterator[tuple[str, EntrySpan]]:
        # An alias has the position of its anchor, so a value ends where the next key starts.
        starts = [key.start_mark.index for key, _ in node.value]
        for (key, value), next_start in zip(node.value, [*starts[1:], limit], strict=False):
            start, name = key.start_mark.index, f"{prefix}{key.value}"
            pair = [token for token in tokens if key.end_mark.index <= token[0] < next_start]
            while pair and text[slice(*pair[-1])] in (",", "?"):
                pair.pop()
            if key.value == "<<" or not pair:
                continue
            end = len(text[: pair[-1][1]].rstrip())
            yield name, EntrySpan(start, pair[0][1], end, key.start_mark.column)
            is_alias = value.start_mark.index < start
            if name in sections and isinstance(value, MappingNode) and not is_alias:
                # The closing brace of a flow mapping is not part of its last value.
                inner_limit = value.end_mark.index - 1 if value.flow_style else next_start
                yield from visit_mapping(value, f"{name}.", inner_limit)

    root = YAML(typ="safe", pure=True).compose(text)
    if not isinstance(root, MappingNode):
        return {}
    return dict(visit_mapping(root, "", root.end_mark.index - bool(root.flow_style)))


def find_comments(text: str) -> dict[int, str]:
    """Return each comment by its offset. A `#` inside a scalar does not start one."""
    comments, offset = {}, 0
    for start, end in [*_scan_tokens(text), (len(text), len(text))]:
        for match in re.compile(r"#.*").finditer(text, offset, start):
            comments[match.start()] = match[0].rstrip()
        offset = end
    return comments


def _scan_tokens(text: str) -> list[tuple[int, int]]:
    """Return the start and end offset of every token that has text."""
    tokens = YAML(typ="safe", pure=True).scan(text)
    spans = [(token.start_mark.index, token.end_mark.index) for token in tokens]
    return [(start, end) for start, end in spans if start < end]

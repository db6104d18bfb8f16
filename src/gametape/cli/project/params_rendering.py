"""Writes overrides into the `params.yaml` template, and keeps the template's layout."""

import re
import textwrap
from collections import defaultdict

from gametape.cli.project.defaults import get_defaults, list_sections
from gametape.cli.project.overrides import Overrides
from gametape.cli.project.template import load_params_template
from gametape.cli.project.yaml_layout import EntrySpan, find_comments, locate_entries

_INDENT, _COMMENT_COLUMN, _MAX_LINE_LENGTH = "  ", 28, 100


def render_params(overrides: Overrides) -> str:
    """Return the template with its values replaced, and other keys added to their sections."""
    template = load_params_template()
    sections = list_sections(get_defaults())
    spans = locate_entries(template, sections)
    # One item per template line. Edits change items in place, so line indices stay valid.
    lines: list[str | None] = list(template.rstrip("\n").split("\n"))
    comments_by_line = {
        template.count("\n", 0, offset): comment
        for offset, comment in find_comments(template).items()
    }

    for key, span in spans.items():
        first, last = _get_line_range(template, span)
        comment = comments_by_line.get(first)
        above = list(overrides.comments_above.get(key, ()))
        user_comment = overrides.inline_comments.get(key)
        if comment and user_comment:
            above.append(user_comment)
        if key in overrides.value_texts:
            entry = f"{key.rpartition('.')[2]}:{overrides.value_texts[key]}"
            entry = textwrap.indent(entry, " " * span.column)
            key_line, newline, other_lines = entry.partition("\n")
            if comment and (not newline or key_line.endswith(":")):
                entry = _add_comment(key_line, comment, _COMMENT_COLUMN) + newline + other_lines
            elif not comment:
                entry = _add_comment(entry, user_comment)
            lines[first : last + 1] = [entry, *[None] * (last - first)]
        elif not comment:
            lines[first] = _add_comment(str(lines[first]), user_comment)
        lines[first] = "".join(f"{' ' * span.column}{line}\n" for line in above) + str(lines[first])

    added_keys = defaultdict(list)
    for key in overrides.value_texts:
        if key not in spans:
            added_keys[max(list_sections([key]) & spans.keys(), key=len, default="")].append(key)
    # Nested sections first, since a section may end on the same line as its parent.
    for section in sorted(added_keys.keys() - {""}, key=len, reverse=True):
        _, last = _get_line_range(template, spans[section])
        entries = "\n".join(_render_entries(f"{section}.", added_keys[section], overrides))
        indented = textwrap.indent(entries, " " * spans[section].column + _INDENT)
        lines[last] = "\n".join(filter(None, [lines[last], indented]))

    written_keys = {*spans, *overrides.value_texts, *list_sections(overrides.value_texts)}
    blocks = [
        "\n".join(overrides.header),
        "\n".join(line for line in lines if line is not None),
        *_render_entries("", added_keys[""], overrides),
        "\n".join(overrides.footer),
        "\n".join(_render_detached_comments(overrides, written_keys)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _get_line_range(text: str, span: EntrySpan) -> tuple[int, int]:
    return text.count("\n", 0, span.start), text.count("\n", 0, span.end)


def _add_comment(entry: str, comment: str | None, column: int = 0) -> str:
    return f"{entry}  ".ljust(column) + comment if comment else entry


def _render_entries(prefix: str, keys: list[str], overrides: Overrides) -> list[str]:
    """Return the text of each direct child of the section `prefix` that leads to `keys`."""
    entries = []
    for name in dict.fromkeys(key.removeprefix(prefix).partition(".")[0] for key in keys):
        key = prefix + name
        comment = overrides.inline_comments.get(key)
        child_keys = [child for child in keys if child.startswith(f"{key}.")]
        if not child_keys:
            entry = _add_comment(f"{name}:{overrides.value_texts[key]}", comment)
        else:
            children = _render_entries(f"{key}.", child_keys, overrides)
            entry = _add_comment(f"{name}: {{{', '.join(children)}}}", comment)
            # A nested section of numbers without comments takes one line, if it fits.
            is_numeric = all(re.fullmatch(r"\w+: [\d.e+-]+", child) for child in children)
            if not (prefix and is_numeric and len(entry) + len(_INDENT) <= _MAX_LINE_LENGTH):
                body = textwrap.indent("\n".join(children), _INDENT)
                entry = _add_comment(f"{name}:", comment) + f"\n{body}"
        entries.append("\n".join([*overrides.comments_above.get(key, ()), entry]))
    return entries


def _render_detached_comments(overrides: Overrides, written_keys: set[str]) -> list[str]:
    """Return the comments whose key is no longer in the file, each labelled with that key."""
    comments = [(key, text) for key, texts in overrides.comments_above.items() for text in texts]
    return [
        f"# [{key}] {text.removeprefix('#').strip()}".rstrip()
        for key, text in [*comments, *overrides.inline_comments.items()]
        if key not in written_keys
    ]

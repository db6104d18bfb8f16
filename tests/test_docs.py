"""The documentation lists every setting with its default, and its relative links resolve."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from gametape.evaluation.settings import RemoteUserSettings
from gametape.pipeline.config.resolution import resolve_params
from gametape.rewards.settings import BUILT_IN, Component
from gametape.settings import Settings

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def read_prose(page):
    """Return the text of `page` without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def find_code_spans(text):
    return re.findall(r"`([^`]+)`", text)


def iterate_table_rows(page):
    """Yield each row of each table in `page`, as a mapping from column heading to cell."""
    for table in re.findall(r"(?:^\|.*\n)+", read_prose(page), flags=re.M):
        headings, _, *rows = (line.strip("| ").split(" | ") for line in table.splitlines())
        yield from (dict(zip(headings, row, strict=False)) for row in rows)


def parse_documented_defaults():
    """Return the default of each dotted key in the `Setting` and `Phase` tables, as YAML text."""
    defaults = {}
    for row in iterate_table_rows(DOCS / "settings.md"):
        for key in find_code_spans(row.get("Setting", "")):
            defaults[key] = row["Default"].strip("`")
        for phase in find_code_spans(row.pop("Phase", "")):
            defaults |= {f"{phase}.{heading.strip('`')}": cell for heading, cell in row.items()}
    return defaults


def iterate_setting_keys(settings, prefix=""):
    for name, value in settings:
        if isinstance(value, Settings):
            yield from iterate_setting_keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", read_prose(page), flags=re.M)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


def test_settings_page_lists_exactly_the_existing_settings():
    assert set(parse_documented_defaults()) == set(iterate_setting_keys(resolve_params({})))


def test_settings_page_gives_the_actual_defaults():
    overrides, yaml = {}, YAML(typ="safe")
    for key, default in parse_documented_defaults().items():
        *section_names, name = key.split(".")
        section = overrides
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[name] = yaml.load(default)
    assert resolve_params(overrides).model_dump() == resolve_params({}).model_dump()


def test_reward_and_endpoint_options_are_documented():
    classes = [Component, RemoteUserSettings, *(options for _, options in BUILT_IN.values())]
    expected = {*BUILT_IN, *(name for cls in classes for name in cls.model_fields)}
    text = read_prose(DOCS / "settings.md") + read_prose(DOCS / "rewards.md")
    assert expected - {span.partition(":")[0] for span in find_code_spans(text)} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(page))
    assert [link for link in links if not is_valid_link(page, link)] == []

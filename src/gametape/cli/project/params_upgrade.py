"""Plans the upgrade of `params.yaml`."""

import json
import shutil
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from gametape.cli.project.defaults import get_defaults, list_sections
from gametape.cli.project.files import FileChange, normalize_text, read_text
from gametape.cli.project.overrides import extract_overrides, parse_values
from gametape.cli.project.params_rendering import render_params
from gametape.cli.project.plan import UpgradePlan
from gametape.cli.project.releases import Release
from gametape.cli.project.template import load_params_template
from gametape.cli.project.yaml_layout import find_comments
from gametape.errors import GametapeError
from gametape.pipeline.config.resolution import resolve_params
from gametape.pipeline.config.schema import Params
from gametape.pipeline.paths import PARAMS


def plan_params(plan: UpgradePlan, release: Release, releases: list[Release]) -> None:
    """Replace `params.yaml` by the new template plus the user's values and comments.

    A value is the user's unless the template of `release` wrote it. So a key that the user added
    is kept, even if its value equals the default.
    """
    original_text = read_text(PARAMS) or ""
    text, sections = normalize_text(original_text), list_sections(release.defaults)
    document = _parse_document(text)
    values = parse_values(text, sections)
    template_values = parse_values("\n".join(release.params_lines), sections)
    user_values = {
        key: value
        for key, value in values.items()
        if key not in template_values or value != template_values[key]
    }

    defaults = get_defaults()
    # Settings that the user left alone, and whose default has changed or been removed since.
    outdated_keys = [
        key
        for key, value in release.defaults.items()
        if key not in user_values and (key not in defaults or defaults[key] != value)
    ]
    expected = resolve_params(_remove_keys(document, outdated_keys))

    templates = ["\n".join(record.params_lines) for record in releases] + [load_params_template()]
    template_comments = {comment for item in templates for comment in find_comments(item).values()}
    new_text = render_params(extract_overrides(text, user_values, sections, template_comments))
    _check_settings_unchanged(new_text, expected)

    for key in outdated_keys:
        new_value = f"is now {json.dumps(defaults[key])}" if key in defaults else "was removed"
        plan.notices.append(
            f"{key} was {json.dumps(release.defaults[key])} by default, and {new_value}."
        )
    if new_text != text:
        if not _is_committed(text):
            _plan_backup(plan, original_text)
        plan.changes.append(FileChange(PARAMS, new_text))


def _parse_document(text: str) -> dict[str, Any]:
    try:
        document = YAML(typ="safe").load(text)
    except YAMLError as error:
        raise GametapeError(f"{PARAMS} is not valid YAML: {error}") from error
    if not isinstance(document, dict):
        raise GametapeError(f"{PARAMS} must be a mapping of settings")
    return document


def _remove_keys(mapping: dict[str, Any], keys: list[str], prefix: str = "") -> dict[str, Any]:
    """Return `mapping` without the dotted `keys` and the sections that they leave empty."""
    remaining, sections = {}, list_sections(keys)
    for name, value in mapping.items():
        if (key := f"{prefix}{name}") in sections and isinstance(value, dict):
            if section := _remove_keys(value, keys, f"{key}."):
                remaining[name] = section
        elif key not in keys:
            remaining[name] = value
    return remaining


def _check_settings_unchanged(new_text: str, expected: Params) -> None:
    with suppress(GametapeError):
        actual = resolve_params(_parse_document(new_text))
        # `repr` also compares types and key order, which matter inside free-form mappings.
        if repr(actual.model_dump()) == repr(expected.model_dump()):
            return
    raise GametapeError(
        f"{PARAMS} cannot be shortened without changing its settings; nothing was changed. "
        "Remove unusual YAML syntax from it, such as tags or directives, and run again"
    )


def _is_committed(text: str) -> bool:
    if not shutil.which("git"):
        return False
    result = subprocess.run(["git", "show", f"HEAD:./{PARAMS}"], capture_output=True)
    return result.returncode == 0 and normalize_text(result.stdout.decode(errors="replace")) == text


def _plan_backup(plan: UpgradePlan, text: str) -> None:
    """Copy `text` to a backup file. A backup with other content is never overwritten."""
    paths = (Path(f"{PARAMS}.bak{number if number > 1 else ''}") for number in count(1))
    path = next(path for path in paths if read_text(path) in (None, text))
    if not path.exists():
        plan.changes.append(FileChange(path, text))
    plan.notices.append(f"The old {PARAMS} is not committed; {path} is a copy of it.")

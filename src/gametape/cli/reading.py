"""Opens a command's FILE argument with the surrounding project's `data` settings."""

from collections.abc import Iterable
from pathlib import Path

from gametape.cli.project.detection import load_params_or_defaults
from gametape.logs.reading import Logs
from gametape.logs.settings import DataSettings
from gametape.pipeline.config.params import validate_settings


def open_logs(
    file: str,
    fields: Iterable[tuple[str, str]],
    roles: Iterable[tuple[str, str]],
    outcomes: str | None,
    reward_per: str | None,
) -> Logs:
    """Apply the command's options over the project's settings. An empty value means null."""
    params = load_params_or_defaults()
    data = params.data
    is_project_source = data.path is not None and Path(data.path).resolve() == Path(file).resolve()
    field_overrides = {name: source_name or None for name, source_name in fields}
    values = {
        "fields": data.fields | field_overrides,
        "roles": data.roles | {source_name: role or None for source_name, role in roles},
        "outcomes": outcomes or (data.outcomes if is_project_source else None),
        "reward_per": reward_per or data.reward_per,
        "redact": data.redact,
    }
    settings = validate_settings(values, DataSettings, place="the command's options")
    # Another log file from the same system may lack the fields that the rewards read.
    reward_fields = params.rewards.fields if is_project_source else []
    strict = is_project_source or bool(field_overrides)
    return Logs(file, settings, keep=reward_fields, strict=strict)

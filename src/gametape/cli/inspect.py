"""`gametape inspect`: summarise how a log file is parsed."""

import json
from itertools import islice
from typing import Any

from gametape.cli.reading import open_logs
from gametape.logs.summary import Summary


def run_command(
    as_json: bool, tokens: bool, model_name: str | None, episode_count: int, **log_options: Any
) -> None:
    logs = open_logs(**log_options)
    summary = Summary(logs).get_metrics() | logs.counts
    if as_json:
        print(json.dumps(summary))
        return
    name_width = max(map(len, summary))
    for name, value in summary.items():
        print(f"{name.replace('_', ' '):<{name_width}}  {_format_number(value)}")
    if tokens:
        from gametape.cli.token_view import print_tokens

        print_tokens(list(islice(logs, max(episode_count, 0))), model_name)


def _format_number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,}" if isinstance(value, int) else f"{value:g}"

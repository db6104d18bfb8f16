"""The results table."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def select_decimal_count(scores: Mapping[str, Mapping[str, Any]]) -> int:
    largest = max(abs(score["return"] or 0) for score in scores.values())
    return max(3, 2 - math.floor(math.log10(largest or 1)))  # rewards may be in a tiny unit


def get_user_prefixes(scores: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return the metric key prefix of each simulated user."""
    keys = dict.fromkeys(key for score in scores.values() for key in score)
    return [key.removesuffix("_unscored") for key in keys if key.endswith("_unscored")]


def print_results(scores: Mapping[str, Mapping[str, Any]]) -> None:
    decimals, reasons = select_decimal_count(scores), defaultdict(list)
    table = Table("policy", box=box.SIMPLE_HEAD)
    extra_keys = [
        "held_out_loss",
        "drift",
        *(f"{user}_return" for user in get_user_prefixes(scores)),
    ]
    for heading in ("return", "95% interval", *extra_keys):
        table.add_column(heading.replace("held_", "held-").replace("_", " "), justify="right")
    for name, score in scores.items():
        mean, low, high = (
            _format_number(score[key], decimals) for key in ("return", "low", "high")
        )
        interval = "-" if score["return"] is None else f"{low} to {high}"
        extra_cells = (_format_number(score.get(key), 3) for key in extra_keys)
        table.add_row(name, mean, interval, *extra_cells)
        if score["return"] is None:
            reasons[score["reason"]].append(name)
    Console().print(table)
    for reason, names in reasons.items():
        print(f"No return for {', '.join(names)}: {reason}.")
    for note in format_unquantised_notes(scores):
        print(note)


def format_unquantised_notes(scores: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"On the unquantised base, {name} returns {value:.3g} "
        f"({score['unquantised_low']:.3g} to {score['unquantised_high']:.3g})."
        for name, score in scores.items()
        if (value := score.get("unquantised_return")) is not None
    ]


def _format_number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def format_results_table(scores: Mapping[str, Mapping[str, Any]]) -> str:
    """Return a Markdown table. It contains no text from the logs."""
    rows = [
        f"| {name} | none: {score['reason']} | | |"
        if score["return"] is None
        else f"| {name} | {score['return']:.4g} | {score['low']:.4g} to {score['high']:.4g} "
        f"| {score['evidence'].replace('_', ' ')} |"
        for name, score in scores.items()
    ]
    table = ["| Policy | Return | 95% interval | Evidence |", "|---|--:|--:|---|", *rows]
    return "\n\n".join(["\n".join(table), *format_unquantised_notes(scores)])

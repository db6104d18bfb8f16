"""Parses numbers, flags, ids and timestamps in their common formats. Not used on message text."""

import ast
import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import dateutil.parser
from pydantic_core import from_json

from gametape.logs.records import Fault

_BLANK = {"", "-", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"}
_FLAGS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")
# One separator before three digits is a fraction in some countries and a thousand in others.
_AMBIGUOUS_SEPARATOR = re.compile(r"[+-]?[1-9]\d{0,2}([,.])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[,.]\d+)?")


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _BLANK
    return value is None or value != value  # pandas writes a missing number as NaN


def parse_number(value: Any, field: str, decimal_comma: bool = False) -> float | None:
    """Return None for a blank value. Booleans are 1 and 0."""
    if is_blank(value):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        result = (
            _parse_number_text(value, field, decimal_comma)
            if isinstance(value, str)
            else float(value)
        )
        if math.isfinite(result):
            return result
    raise Fault(f"'{field}' must be a finite number, not {value!r:.40}")


def _parse_number_text(value: str, field: str, decimal_comma: bool) -> float:
    text = value.strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in _FLAGS:
        return _FLAGS[text]
    if ambiguous := _AMBIGUOUS_SEPARATOR.fullmatch(text):
        if (ambiguous[1] == ",") != decimal_comma:
            raise Fault(
                f"'{field}' is {value!r}, which is a fraction in some countries and a thousand in "
                "others; write numbers without thousands separators, and fractions with a "
                + ("comma" if decimal_comma else "point")
            )
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not _DECIMAL.fullmatch(text := text.replace(",", ".")):
        raise ValueError
    return float(text)


def parse_flag(value: Any, field: str) -> bool:
    result = parse_number(value, field)
    if result not in (None, 0, 1):
        raise Fault(f"'{field}' must be true or false, not {value!r:.40}")
    return bool(result)


def parse_identifier(value: Any) -> str | None:
    """Return an id as text. A column with missing values turns 7 into 7.0; both give "7"."""
    if value is None or value != value:
        return None
    text = str(value).strip()
    return (text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text) or None


def parse_nested(value: Any) -> Any:
    """Return the list or dict that a cell holds as JSON or as a Python literal, or else `value`."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return from_json(value)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(value.strip())
    return value


def parse_timestamps(value: Any) -> tuple[float, float] | None:
    """Return the time in seconds under a month-first and under a day-first date format."""
    if is_blank(value):
        return None
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if _DECIMAL.fullmatch(digits := text.replace(",", ".")):
        return float(digits), float(digits)
    with suppress(ValueError):
        return (_to_seconds(datetime.fromisoformat(text)),) * 2
    try:
        orders = (False, not text[:4].isdigit())
        month_first, day_first = (dateutil.parser.parse(text, dayfirst=order) for order in orders)
        return _to_seconds(month_first), _to_seconds(day_first)
    except (ValueError, OverflowError) as error:
        raise Fault(f"{text!r:.40} is not a time") from error


def _to_seconds(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()

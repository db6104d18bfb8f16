"""Prepares text from logs or from a model for printing."""

import re

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_characters(text: str) -> str:
    """Remove the characters that a terminal would interpret, except tabs and newlines."""
    return _CONTROL_CHARACTERS.sub("", text)

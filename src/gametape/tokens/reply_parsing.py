"""Separates the reasoning and the tool calls in generated text from its content."""

import json
import re
from dataclasses import dataclass

from gametape.reply import ToolCall

MARKERS = frozenset(
    {"<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "<|python_tag|>"}
)
# The opening tag is optional because some templates put it in the generation prompt.
# Without the possessive `*+`, matching would be quadratic in the leading whitespace.
_REASONING = re.compile(r"\s*+(?:<think>)?(.*?)</think>|\s*+<think>(.*)", re.DOTALL)
# The markers of Qwen and `inline_tool_calls`, of Mistral, and of Llama.
_CALL_START = re.compile(r"(?:<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>)\s*")
_CALL_END = re.compile(r"(?:\s*</tool_call>)?")


@dataclass(frozen=True)
class ParsedReply:
    content: str
    reasoning: str | None
    tool_calls: tuple[ToolCall, ...]


def parse_reply_text(text: str) -> ParsedReply:
    """`text` must include special tokens. A malformed tool call remains part of the content."""
    reasoning = None
    if reasoning_match := _REASONING.match(text):
        reasoning = (reasoning_match[1] or reasoning_match[2] or "").strip() or None
        text = text[reasoning_match.end() :].lstrip()

    content, position = "", 0
    calls: list[ToolCall] = []
    while marker := _CALL_START.search(text, position):
        parsed_calls, end = _parse_calls(text, marker.end())
        content += text[position : marker.start() if parsed_calls else end]
        calls += parsed_calls
        position = end
    content += text[position:]
    return ParsedReply(content.strip() if calls else content, reasoning, tuple(calls))


def _parse_calls(text: str, start: int) -> tuple[list[ToolCall], int]:
    """Return the calls in the JSON value at `start` and the index after them, or `[], start`."""
    try:
        value, end = json.JSONDecoder().raw_decode(text, start)
        calls = [
            ToolCall(call["name"], call.get("arguments", call.get("parameters", {})))
            for call in (value if isinstance(value, list) else [value])
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        return [], start
    if not all(isinstance(call.name, str) and isinstance(call.arguments, dict) for call in calls):
        return [], start
    closing_tag = _CALL_END.match(text, end)
    assert closing_tag, "the pattern matches the empty string"
    return calls, closing_tag.end()

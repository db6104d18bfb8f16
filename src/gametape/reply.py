"""A generated reply, with its structure and its token usage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

StopReason = Literal["end_token", "stop_string", "length"]


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Reply:
    text: str
    """All generated text without special tokens, as `Policy.reply` returns it."""
    content: str
    """`text` without the reasoning and the tool calls."""
    stop_reason: StopReason
    token_ids: Sequence[int]
    """Includes the token that ended the reply."""
    prompt_token_count: int
    tool_calls: Sequence[ToolCall] = ()
    reasoning: str | None = None
    log_probs: Sequence[float] | None = None
    """One per token, after masks and guidance but before temperature and top-k filtering."""

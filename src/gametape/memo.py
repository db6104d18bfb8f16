"""Memoisation of functions of a text, in bounded memory."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")
MAX_SHORT_TEXT_LENGTH = 1000


def memoize_by_text(function: Callable[..., T]) -> Callable[..., T]:
    """Cache many results for short first arguments, and a few for long ones (system prompts)."""
    short, long = lru_cache(4096)(function), lru_cache(32)(function)

    def call_cached(text: str, *args: Any, **kwargs: Any) -> T:
        return (short if len(text) <= MAX_SHORT_TEXT_LENGTH else long)(text, *args, **kwargs)

    return call_cached

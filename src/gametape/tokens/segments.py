"""Encodes prompts in segments, so that a repeated segment is encoded only once."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerFast

from gametape.memo import memoize_by_text


class SegmentEncoder:
    """Returns the same tokens as encoding the full text.

    A fast tokenizer first splits text at its special tokens, and encodes each segment separately.
    Text can therefore be split before any of the `marker_ids` that matches in every context.
    """

    def __init__(self, tokenizer: Any, marker_ids: Iterable[int]) -> None:
        self._tokenizer = tokenizer
        added_tokens = tokenizer.added_tokens_decoder
        can_split = (
            isinstance(tokenizer, PreTrainedTokenizerFast) and not tokenizer.split_special_tokens
        )
        markers = [added_tokens[i] for i in marker_ids if can_split and i in added_tokens]
        patterns = [
            re.escape(marker.content)
            for marker in markers
            if _always_starts_segment(marker, added_tokens.values())
        ]
        self._split_text = re.compile(f"(?={'|'.join(patterns) or '(?!)'})").split
        self._encode_segment = memoize_by_text(self.encode_uncached)

    def __call__(self, text: str) -> list[int]:
        return list(chain.from_iterable(map(self._encode_segment, self._split_text(text))))

    def encode_uncached(self, text: str, **options: bool) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)


def _always_starts_segment(marker: AddedToken, added_tokens: Iterable[AddedToken]) -> bool:
    text = marker.content
    if marker.lstrip or marker.single_word or marker.normalized or not re.match(r"[^\w\s]", text):
        return False  # its match, or that of the preceding token, depends on the adjacent text
    # The marker must not be able to start inside another added token.
    substrings = (
        token.content[start : start + len(text)]
        for token in added_tokens
        for start in range(1, len(token.content))
    )
    return not any(map(text.startswith, substrings))

"""Detects replies that repeat a phrase."""

from collections import Counter
from collections.abc import Sequence

NGRAM_SIZE = 4
DEFAULT_MAX_REPETITIONS = 2


def count_repetitions(tokens: Sequence[int]) -> int:
    """Return the count of the most frequent n-gram. A reply loops if it exceeds the logs' limit."""
    ngrams = zip(*(tokens[start:] for start in range(NGRAM_SIZE)), strict=False)
    return max(Counter(ngrams).values(), default=0)

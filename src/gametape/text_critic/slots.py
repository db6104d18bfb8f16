"""Slots: the names, identifiers and other words that vary within otherwise equal sentences."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Set

# A position is a slot if this many different words fill it.
MIN_FILLER_COUNT = 6
# A word is masked everywhere if this fraction of its occurrences fills a slot.
MIN_SLOT_FRACTION = 0.3
MASK = "#"

WORD = re.compile(r"\w+")
_IDENTIFIER = re.compile(r"\d{3}")


def hash_word(word: str) -> int:
    """Saved critics identify words by hash, so that they contain no text of the logs."""
    return zlib.crc32(word.lower().encode(errors="replace"))


def is_identifier(word: str) -> bool:
    return bool(_IDENTIFIER.search(word))


def mask_slots(sentence: str, slot_words: Set[int]) -> str:
    """Return the template of `sentence`: its identifiers and `slot_words` are replaced by MASK."""
    return WORD.sub(
        lambda match: (
            MASK if is_identifier(match[0]) or hash_word(match[0]) in slot_words else match[0]
        ),
        sentence,
    )


def find_slot_words(sentences: Iterable[str]) -> set[int]:
    """Return the hashes of the words that mostly occur in slots."""
    fillers: defaultdict[int, list[int]] = defaultdict(list)
    occurrence_counts: Counter[int] = Counter()
    for sentence in {mask_slots(sentence, set()) for sentence in sentences}:
        matches = list(WORD.finditer(sentence))
        for match in matches:
            occurrence_counts[word := hash_word(match[0])] += 1
            if len(matches) > 1 or MASK in sentence:  # one-word sentences share no template
                fillers[hash((sentence[: match.start()], sentence[match.end() :]))].append(word)
    slot_counts = Counter(
        word for words in fillers.values() if len(words) >= MIN_FILLER_COUNT for word in words
    )
    return {
        word
        for word, count in slot_counts.items()
        if count >= MIN_SLOT_FRACTION * occurrence_counts[word]
    }

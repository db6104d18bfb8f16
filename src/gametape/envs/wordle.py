"""Wordle, by the rules of LMRL-Gym (Abdulhai et al., 2023)."""

import random
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from gametape.envs.env import Env, Script, Step
from gametape.envs.wordle_words import WORDS
from gametape.episode import Conversation, Message, Policy
from gametape.errors import GametapeError

PROMPT, UNKNOWN_WORD_FEEDBACK = "Wordle", "?"
MAX_GUESSES = 6
RANDOM_GUESS_PROBABILITY = 0.66


class Wordle(Env):
    """The reward is -1 for each incorrect guess. A word outside the list gets no colours.

    `words` is a text file of five-letter words. `separator` goes between letters and between
    colours: a space makes each one a token of a pretrained model.
    """

    def __init__(self, seed: int, words: str | None = None, separator: str = " ") -> None:
        if not isinstance(separator, str) or separator.strip():
            raise GametapeError(
                f"env.options.separator: must be a space, or '' for none; got {separator!r}"
            )
        self._words, self._separator = _load_word_list(words), separator
        self._secret = random.Random(seed).choice(self._words.sorted_words)
        self._guess_count = 0
        self._messages: list[Message] = [{"role": "user", "content": PROMPT}]

    def view(self, seat: int) -> Conversation:
        return Conversation(list(self._messages))

    def step(self, reply: str) -> Step:
        self._messages.append({"role": "assistant", "content": reply})
        self._guess_count += 1
        guess = _normalize_text(reply)
        if guess == self._secret or self._guess_count == MAX_GUESSES:
            return Step([0.0 if guess == self._secret else -1.0], terminated=True)
        feedback = (
            compute_colours(guess, self._secret)
            if guess in self._words.word_set
            else UNKNOWN_WORD_FEEDBACK
        )
        self._messages.append({"role": "user", "content": self._separator.join(feedback)})
        return Step([-1.0])

    def logging_policy(self, seed: int) -> Policy:
        rng = random.Random(f"player {seed}")

        def sample_guess(conversation: Conversation) -> str:
            is_random = rng.random() < RANDOM_GUESS_PROBABILITY
            candidates = (
                self._words.sorted_words
                if is_random
                else self._words.find_consistent_words(conversation)
            )
            return self._separator.join(rng.choice(candidates))

        return Script(sample_guess)


def compute_colours(guess: str, secret: str) -> str:
    """Return per letter G if it matches `secret`, Y if it occurs elsewhere in it, or else B."""
    pairs = zip(guess, secret, strict=True)
    return "".join(
        [
            "G" if letter == expected else "Y" if letter in secret else "B"
            for letter, expected in pairs
        ]
    )


class _WordList:
    def __init__(self, words: list[str]) -> None:
        self.word_set = frozenset(words)
        self.sorted_words = sorted(self.word_set)
        self._get_secret_groups = cache(self._group_secrets_by_colours)

    def find_consistent_words(self, conversation: Conversation) -> list[str]:
        """Return the words that are consistent with all the feedback in `conversation`."""
        texts = [_normalize_text(message["content"]) for message in conversation.messages[1:]]
        turns = zip(texts[::2], texts[1::2], strict=True)
        word_sets = [
            self._get_secret_groups(guess)[feedback.upper()]
            for guess, feedback in turns
            if feedback != UNKNOWN_WORD_FEEDBACK
        ]
        return sorted(set.intersection(*word_sets)) if word_sets else self.sorted_words

    def _group_secrets_by_colours(self, guess: str) -> dict[str, set[str]]:
        secrets = defaultdict(set)
        for secret in self.sorted_words:
            secrets[compute_colours(guess, secret)].add(secret)
        return secrets


def _normalize_text(text: str) -> str:
    return "".join(text.split()).lower()


@cache
def _load_word_list(path: str | None) -> _WordList:
    try:
        words = (Path(path).read_text("utf-8-sig") if path else WORDS).lower().split()
    except (OSError, UnicodeError) as error:
        raise GametapeError(f"env.options.words: cannot read '{path}' as UTF-8: {error}") from error
    invalid_words = [word for word in words if not re.fullmatch(r"[^\W\d_]{5}", word)]
    if invalid_words:
        raise GametapeError(
            f"env.options.words: in '{path}', {invalid_words[0]!r:.40} is not a five-letter word"
        )
    if not words:
        raise GametapeError(f"env.options.words: '{path}' contains no words")
    return _WordList(words)

"""Splits turns into sentences, grouped by their position in the conversation."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from scipy import sparse

from gametape.arrays import Ints
from gametape.episode import Episode, Message

# Each field is a set of sentences. `observation` has the messages since the previous reply, and
# `context` all messages so far that are not the assistant's.
FIELDS = ("observation", "context", "previous_reply", "earlier_replies", "reply")
# A longer message keeps its first and last sentences.
MAX_MESSAGE_SENTENCES = 32
MAX_SENTENCE_CHARACTERS = 400
# Without a limit, the fields of an episode would grow with the square of its length.
OLDEST_SENTENCES, LATEST_SENTENCES = 64, 192

_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+|(?<=[。！？])|\n|,\s*(?=\")")  # noqa: RUF001


@dataclass(frozen=True)
class TurnSentences:
    """One row per turn."""

    sentences: list[str]
    """The distinct sentences."""
    fields: dict[str, sparse.csr_array]
    """For each of `FIELDS`, a matrix [turns, sentences] that is 1 where the field has one."""
    depth: Ints
    """The number of earlier turns in the conversation."""

    @classmethod
    def from_episodes(cls, episodes: Iterable[Episode]) -> Self:
        return cls.from_turns((episode.messages, episode.turns) for episode in episodes)

    @classmethod
    def from_turns(cls, conversations: Iterable[tuple[Sequence[Message], Sequence[int]]]) -> Self:
        """Each item has the messages of a conversation, and the indices of the replies to read."""
        sentence_ids: dict[str, int] = {}
        rows: list[tuple[Sequence[int], ...]] = []
        depths = []
        for messages, reply_indices in conversations:
            current: dict[str, list[int]] = {name: [] for name in FIELDS}
            depth, requested = 0, set(reply_indices)
            for index, message in enumerate(messages):
                sentences = split_message(message)
                ids = [sentence_ids.setdefault(text, len(sentence_ids)) for text in sentences]
                if message["role"] != "assistant":
                    _extend_history(current["observation"], ids)
                    _extend_history(current["context"], ids)
                    continue
                current["reply"] = ids
                if index in requested:
                    rows.append(tuple(sorted(set(current[name])) for name in FIELDS))
                    depths.append(depth)
                depth += 1
                current["observation"], current["previous_reply"] = [], ids
                _extend_history(current["earlier_replies"], ids)
        fields = {
            name: create_incidence_matrix([row[column] for row in rows], len(sentence_ids))
            for column, name in enumerate(FIELDS)
        }
        return cls(list(sentence_ids), fields, np.array(depths, np.int64))

    def __len__(self) -> int:
        return len(self.depth)


def _extend_history(history: list[int], ids: list[int]) -> None:
    history += ids
    del history[OLDEST_SENTENCES:-LATEST_SENTENCES]


def split_message(message: Message) -> list[str]:
    """Return the sentences of the content, and one sentence per tool call."""
    calls = (call.get("function", call) for call in message.get("tool_calls") or ())
    parts = _SENTENCE_END.split(message.get("content") or "")
    parts += [
        f"{call.get('name')} {json.dumps(call.get('arguments'), ensure_ascii=False, default=str)}"
        for call in calls
    ]
    sentences = [part.strip()[:MAX_SENTENCE_CHARACTERS] for part in parts if part.strip()]
    if len(sentences) > MAX_MESSAGE_SENTENCES:
        del sentences[MAX_MESSAGE_SENTENCES // 2 : -MAX_MESSAGE_SENTENCES // 2]
    return sentences


def create_incidence_matrix(rows: Sequence[Sequence[int]], column_count: int) -> sparse.csr_array:
    """Return a matrix that is 1 at the listed columns of each row."""
    columns = np.fromiter(chain.from_iterable(rows), np.int64)
    offsets = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array(
        (np.ones(len(columns), np.float32), columns, offsets), (len(rows), column_count)
    )

"""A record (one JSON value or table row of a log), and the mapping of its field names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from unicodedata import normalize

from gametape.errors import GametapeError

# The synonyms of each field, in order of preference. Only `reward` is read as a reward, because
# `score` is ambiguous.
NAMES = {
    "messages": "messages conversations conversation dialogue dialog trajectory steps transitions",
    "id": "id",
    "conversation": "conversation_id conv_id episode_id session_id dialogue_id dialog_id "
    "thread_id chat_id trajectory_id ticket_id episode",
    "group": "group group_id",
    "reward": "reward",
    "rewards": "rewards",
    "label": "label",
    "tools": "tools",
    "system": "system system_prompt",
    "truncated": "truncated",
    "role": "role from speaker sender author",
    "content": "content value text message body utterance",
    "name": "name",
    "tool_calls": "tool_calls",
    "reasoning_content": "reasoning_content",
    "function_call": "function_call",
    "tool_call_id": "tool_call_id",
    "prompt": "prompt instruction question query observation obs state",
    "input": "input",
    "history": "history",
    "completion": "completion response output answer action",
    "chosen": "chosen",
    "rejected": "rejected",
    "done": "done terminated terminal",
    "next_observation": "next_observation next_obs next_state",
    "index": "message_index turn_index turn_idx turn_number turn step sequence seq position",
    "date": "date",
    "time": "timestamp created_at sent_at datetime ts time",
    "row": "index idx order",
    "outcome_id": "",
}
Fields = dict[str, Any]


# Registered model versions import this class, so its name and module must not change.
class Fault(Exception):
    """An invalid record. The code that catches it adds the file and line."""


@dataclass(slots=True)
class Record:
    value: Any
    file: str
    unit: str
    number: int
    decimal_comma: bool = False
    """True in a semicolon-separated table, where `1,250` is a decimal fraction."""

    def create_error(self, problem: object) -> GametapeError:
        return GametapeError(f"{self.file}, {self.unit} {self.number}: {problem}")


def normalize_name(name: object) -> str:
    """Map `Conversation ID`, `conversationId` and `conversation_id` to the same string."""
    return re.sub(r"[\s_-]", "", normalize("NFKC", str(name))).casefold()


class FieldReader:
    """Extracts an object's fields under the keys of `NAMES`."""

    def __init__(self, mapped: Mapping[str, str | None]) -> None:
        """`mapped` is `data.fields`: a dot selects a nested key, and None disables the field."""
        self._mapped = {field: name for field, name in mapped.items() if name}
        self._unmapped = NAMES.keys() - mapped.keys()
        self.unseen = dict(self._mapped)
        """The mapped fields that have not occurred in any object yet."""
        self._get_key_mapping = lru_cache(1024)(self._build_key_mapping)

    def __call__(self, value: Mapping[str, Any]) -> Fields:
        direct, nested = self._get_key_mapping(tuple(value))
        fields = {field: value[key] for field, key in direct}
        for field, key, path in nested:
            inner = value[key]
            for part in path:
                inner = inner.get(part) if isinstance(inner, dict) else None
            if inner is not None:
                fields[field] = inner
                self.unseen.pop(field, None)
        return fields

    def _build_key_mapping(
        self, keys: tuple[str, ...]
    ) -> tuple[list[tuple[str, str]], list[tuple[str, str, list[str]]]]:
        spellings: dict[str, list[str]] = {}
        for spelling in keys:
            spellings.setdefault(normalize_name(spelling), []).append(spelling)

        def find_key(name: str) -> str | None:
            if name in keys:
                return name
            first, *others = spellings.get(normalize_name(name), [None])
            if others:
                raise Fault(f"both '{first}' and '{others[0]}' could be '{name}'")
            return first

        direct, nested = {}, []
        key: str | None
        for field, name in self._mapped.items():
            first_key, *path = name.split(".")
            if key := find_key(name):
                direct[field] = key
                self.unseen.pop(field, None)
            elif path and (key := find_key(first_key)):
                nested.append((field, key, path))
        mapped_keys = {key for field, key in direct.items() if field in NAMES}
        for field in self._unmapped:
            candidates = (
                key for key in map(find_key, NAMES[field].split()) if key and key not in mapped_keys
            )
            if key := next(candidates, None):
                direct[field] = key
        return list(direct.items()), nested

"""Stock replies: those that the logs repeat, except for words copied from the conversation."""

import json
import re
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from gametape.episode import Conversation, Message
from gametape.text_critic.slots import WORD, hash_word

_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d]")


@dataclass(frozen=True)
class _Template:
    message: Message
    """One of its instances."""
    literals: tuple[str, ...]
    """The reply as JSON, split at its slots."""
    kinds: list[set[str]]
    """The kinds of word that have filled each slot."""


class StockReplies:
    """A slot is a number, an identifier or one of `copied_words`, if the context has it too."""

    def __init__(
        self,
        conversations: Sequence[Conversation],
        replies: Sequence[Message],
        copied_words: Set[int],
    ) -> None:
        self._conversations, self._copied_words = conversations, copied_words
        self._templates: list[_Template] = []
        indices: dict[tuple[str, ...], int] = {}
        template_ids = []
        for row, reply in enumerate(replies):
            literals, fillers = self._split_reply(reply, row)
            if literals not in indices:
                indices[literals] = len(self._templates)
                self._templates.append(_Template(reply, literals, [set() for _ in fillers]))
            template_ids.append(indices[literals])
            for kinds, word in zip(self._templates[indices[literals]].kinds, fillers, strict=True):
                kinds.add(_get_kind(word))
        self.template_ids = np.array(template_ids, np.int64)
        """The template of each turn's reply."""
        self.counts = np.bincount(self.template_ids)

    def fill_template(self, template_id: int, row: int) -> Message | None:
        """Return the reply for the turn `row`, or None unless each slot has exactly one filler."""
        template = self._templates[template_id]
        words = self._find_context_words(row) if template.kinds else set()
        text = template.literals[0]
        for kinds, literal in zip(template.kinds, template.literals[1:], strict=True):
            if len(fillers := [word for word in words if _get_kind(word) in kinds]) != 1:
                return None
            text += fillers[0] + literal
        try:
            content, functions = json.loads(text)
        except ValueError:  # a filler such as 007 is not a JSON number
            return None
        calls = zip(template.message.get("tool_calls") or (), functions, strict=True)
        tool_calls = [call | {"function": function} for call, function in calls]
        return {"role": "assistant", "content": content} | (
            {"tool_calls": tool_calls} if tool_calls else {}
        )

    def _split_reply(self, reply: Message, row: int) -> tuple[tuple[str, ...], list[str]]:
        functions = [call["function"] for call in reply.get("tool_calls") or ()]
        text = json.dumps([reply["content"], functions], ensure_ascii=False, default=str)
        slots = [match for match in WORD.finditer(text) if self._is_copied(match[0])]
        words = self._find_context_words(row) if slots else set()
        slots = [match for match in slots if match[0] in words]
        bounds = [0, *(index for match in slots for index in match.span()), len(text)]
        literals = tuple(
            text[start:stop] for start, stop in zip(bounds[::2], bounds[1::2], strict=True)
        )
        return literals, [match[0] for match in slots]

    def _is_copied(self, word: str) -> bool:
        return bool(_DIGIT.search(word)) or hash_word(word) in self._copied_words

    def _find_context_words(self, row: int) -> set[str]:
        messages = (m for m in self._conversations[row].messages if m["role"] != "assistant")
        return {word for message in messages for word in WORD.findall(message["content"] or "")}


def _get_kind(word: str) -> str:
    """Words with digits are of one kind if they have the same pattern of digits and letters."""
    return _LETTER.sub("a", _DIGIT.sub("0", word)) if _DIGIT.search(word) else word

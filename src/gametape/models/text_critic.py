"""The text critic with its sentence encoder, as a member of a `Critic`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from gametape.arrays import Floats32
from gametape.episode import Conversation, Message
from gametape.jsonfile import read_json, write_json
from gametape.models.sentence_encoder import SentenceEncoder
from gametape.text_critic.model import TextValues
from gametape.text_critic.sentences import TurnSentences
from gametape.text_critic.units import Templates
from gametape.tokens.reply_parsing import parse_reply_text

CONFIG_FILE, VALUES_FILE = "text_critic.json", "text_critic.safetensors"


@dataclass(frozen=True)
class TextCritic:
    values: TextValues
    encoder: SentenceEncoder
    weight: float = 1.0
    """Its share of the stacked values. The critic adapter has the rest."""

    def create_templates(self, turns: TurnSentences) -> Templates:
        return self.values.dictionary.create_templates(turns, self.encoder.embed_texts)

    def rank_replies(self, turns: TurnSentences, group_size: int) -> Floats32:
        """Return pessimistic values of `turns`, of which each `group_size` share their state."""
        candidates = np.arange(len(turns)).reshape(-1, group_size)
        ranker = self.values.create_ranker(self.create_templates(turns))
        return ranker.score_replies(candidates[:, 0], candidates).ravel()

    def save(self, directory: Path) -> None:
        config = {"encoder": self.encoder.name, "revision": self.encoder.revision}
        write_json(directory / CONFIG_FILE, config | {"weight": self.weight})
        self.values.save(directory / VALUES_FILE)

    @classmethod
    def load(cls, directory: Path, device: torch.device) -> Self | None:
        if not (directory / CONFIG_FILE).exists():
            return None
        config = read_json(directory / CONFIG_FILE)
        encoder = SentenceEncoder(config["encoder"], config["revision"], device)
        return cls(TextValues.load(directory / VALUES_FILE), encoder, config["weight"])


def split_replies(
    conversations: Sequence[Conversation], replies: Sequence[str | Message]
) -> TurnSentences:
    """Return one turn for each conversation and its reply."""
    return TurnSentences.from_turns(
        ([*conversation.messages, _create_message(reply)], [len(conversation.messages)])
        for conversation, reply in zip(conversations, replies, strict=True)
    )


def _create_message(reply: str | Message) -> Message:
    if not isinstance(reply, str):
        return reply
    parsed = parse_reply_text(reply)
    calls = [{"name": call.name, "arguments": call.arguments} for call in parsed.tool_calls]
    return {"role": "assistant", "content": parsed.content, "tool_calls": calls}

"""Conversations with the roles swapped, so that a policy can simulate the user."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from gametape.chat_client import ChatClient
from gametape.episode import Conversation, Episode, Message
from gametape.errors import GametapeError
from gametape.evaluation.settings import RemoteUserSettings
from gametape.rewards.transcripts import format_message

END = "[END]"
"""The simulated user writes this to end the conversation."""


def swap_roles(messages: Sequence[Message]) -> list[Message]:
    """The user does not see the system prompt, and also writes the tool results."""
    visible = (message for message in messages if message["role"] != "system")
    turns: list[Message] = [
        {
            "role": "user" if is_assistant else "assistant",
            "content": "\n".join(map(format_message, run)),
        }
        for is_assistant, run in groupby(visible, lambda message: message["role"] == "assistant")
    ]
    # Many templates refuse a conversation that the assistant opens.
    opens = bool(turns) and turns[0]["role"] == "assistant"
    return [{"role": "user", "content": ""}] * opens + turns


def create_user_episode(episode: Episode) -> Episode:
    messages = swap_roles(episode.messages)
    if not episode.truncated:
        last = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        messages.append({"role": "assistant", "content": last + END})
    return replace(episode, messages=messages, rewards=None, truncated=False, tools=None)


class RemoteUser:
    def __init__(self, settings: RemoteUserSettings) -> None:
        self._client = ChatClient(settings)
        prompt = f"{settings.persona.strip()}\nWhen the conversation is over, end with {END}."
        self._system = {"role": "system", "content": prompt}

    def reply(self, conversations: Sequence[Conversation]) -> list[str]:
        requests = [[self._system, *(m for m in c.messages if m["content"])] for c in conversations]
        replies = dict(
            pair for batch in self._client.request_completions(requests) for pair in batch
        )
        if None in replies.values():
            raise GametapeError(f"user_endpoint: {self._client.name} gave no reply")
        return [replies[i] or "" for i in range(len(conversations))]

"""A conversation that is being parsed, before it gets its id and its joined outcome."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gametape.episode import Message, Tool
from gametape.logs.records import Fault, Fields
from gametape.logs.value_parsing import is_blank

# The prefix separates the fields that reward components read from those in `NAMES`.
EXTRA_FIELD_PREFIX = "extra:"


@dataclass(slots=True)
class EpisodeBuilder:
    messages: list[Message] = field(default_factory=list)
    annotations: list[Fields] = field(default_factory=list)
    """The reward and the extra fields of each turn."""
    outcome: Fields = field(default_factory=dict)
    """The reward and the extra fields of the episode."""
    id: str | None = None
    conversation: str | None = None
    group: str | None = None
    tools: Sequence[Tool] | None = None
    truncated: bool = False
    side: str = ""
    """In a preference pair, `chosen` or `rejected`."""
    pair: str | None = None

    def add_text(self, role: str, text: str) -> None:
        self.add_message({"role": role, "content": text})

    def add_message(self, message: Message | None, annotation: Fields | None = None) -> None:
        """The annotation of a non-assistant message, such as a rating, applies to the last turn."""
        if message:
            self.messages.append(message)
            if message["role"] == "assistant":
                self.annotations.append({})
        if annotation:
            target = self.annotations[-1] if self.annotations else self.outcome
            if "reward" in target and "reward" in annotation:
                annotation = annotation | {"reward": target["reward"] + annotation["reward"]}
            target.update(annotation)

    def set_turn_rewards(self, rewards: Sequence[float | None]) -> None:
        if len(rewards) != len(self.annotations):
            raise Fault(f"{len(rewards)} rewards for {len(self.annotations)} assistant messages")
        for turn, (annotation, reward) in enumerate(zip(self.annotations, rewards, strict=True), 1):
            if reward is not None and annotation.setdefault("reward", reward) != reward:
                raise Fault(
                    f"turn {turn} has the reward {reward:g} in the list of rewards, and "
                    f"{annotation['reward']:g} elsewhere in the record; remove one of them"
                )

    def get_rewards(self) -> list[float] | None:
        """Return one reward per turn, or None if the episode has no reward."""
        if "reward" not in self.outcome and not any(
            "reward" in annotation for annotation in self.annotations
        ):
            return None
        rewards = [annotation.get("reward", 0.0) for annotation in self.annotations]
        rewards[-1] += self.outcome.get("reward", 0.0)
        return rewards

    def get_extra_fields(self, names: Iterable[str]) -> dict[str, list[Any]]:
        """Return each field's value at each turn, followed by its episode-level value."""
        return {
            name: [
                annotation.get(EXTRA_FIELD_PREFIX + name)
                for annotation in (*self.annotations, self.outcome)
            ]
            for name in names
        }


def select_extra_fields(fields: Fields) -> Fields:
    return {k: v for k, v in fields.items() if k.startswith(EXTRA_FIELD_PREFIX) and not is_blank(v)}

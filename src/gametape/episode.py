"""The types that all layers share: conversations, episodes and policies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Message = dict[str, Any]
Tool = dict[str, Any]


@dataclass(frozen=True)
class Conversation:
    """The input of a policy."""

    messages: Sequence[Message]
    tools: Sequence[Tool] | None = None


@dataclass(frozen=True)
class Episode:
    """A conversation and its rewards. Each assistant message is one turn of the policy."""

    id: str
    group: str
    """Episodes of one group stay in one split."""
    messages: Sequence[Message]
    rewards: Sequence[float] | None
    """One per turn, the final reward added to the last. None if the episode is unlabelled."""
    truncated: bool = False
    """Ended by a limit, so more reward could have followed."""
    tools: Sequence[Tool] | None = None
    components: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The unweighted per-turn scores that `rewards` was computed from."""
    model_labelled: Sequence[str] = field(default_factory=list)
    """The names of the components whose scores came from a model."""
    fields: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Other log fields: the value at each turn, followed by the episode-level value."""
    pair: str | None = None
    """An id that both sides of a preference pair share."""

    @property
    def turns(self) -> list[int]:
        """The indices of the assistant messages."""
        return [i for i, message in enumerate(self.messages) if message["role"] == "assistant"]

    @property
    def total_reward(self) -> float | None:
        return None if self.rewards is None else sum(self.rewards)

    @property
    def episode_return(self) -> float:
        """The total reward of an episode that is known to be labelled."""
        assert self.rewards is not None
        return sum(self.rewards)

    def get_conversation_before(self, index: int) -> Conversation:
        return Conversation(self.messages[:index], self.tools)


@dataclass(frozen=True)
class Splits:
    """The episodes that training may read."""

    train: Iterable[Episode]
    validation: Iterable[Episode]


class Policy(Protocol):
    def reply(self, conversations: Sequence[Conversation]) -> list[str]:
        """Return the next assistant message of each conversation."""

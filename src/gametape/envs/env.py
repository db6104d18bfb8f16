"""The interface that a simulator implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gametape.episode import Conversation, Policy


@dataclass(frozen=True)
class Step:
    """The result of one reply."""

    rewards: Sequence[float]
    """One reward per seat. A seat is a player's index."""
    terminated: bool = False
    truncated: bool = False


class Env(ABC):
    """A single-use environment for one episode, constructed as `Env(seed, **options)`."""

    def turn(self) -> int:
        """Return the seat that replies next."""
        return 0

    @abstractmethod
    def view(self, seat: int) -> Conversation:
        """Return the conversation that `seat` observes, with its replies as assistant messages."""

    @abstractmethod
    def step(self, reply: str) -> Step:
        """Apply the reply of the seat whose turn it is."""

    def logging_policy(self, seed: int) -> Policy | None:
        """Return the policy that generates the logs when `data.path` is null."""
        return None

    def optimal_policy(self) -> Policy | None:
        """Return the optimal policy, if known. It is only evaluated, as an upper bound."""
        return None


@dataclass(frozen=True)
class Script:
    """A policy that calls `choose` on each conversation."""

    choose: Callable[[Conversation], str]

    def reply(self, conversations: Sequence[Conversation]) -> list[str]:
        return [self.choose(conversation) for conversation in conversations]

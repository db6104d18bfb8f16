"""The base class of two-player simulators whose moves are JSON."""

import random
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

from pydantic import BaseModel, ConfigDict, ValidationError

from gametape.envs.env import Env, Step
from gametape.episode import Conversation, Message

INVALID = "invalid"
"""The episode field that records, for each turn of a game, whether the reply was illegal."""


class Move(BaseModel):
    """The base class of each role's move schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @property
    def text(self) -> str:
        return self.model_dump_json(exclude_none=True)


@dataclass(frozen=True)
class Decision:
    """An information state in which `seat` must move."""

    seat: int
    view: Conversation
    replies: Sequence[str]
    scripted: Sequence[float]
    """The scripted player's probability for each of `replies`."""
    path: Sequence[tuple[int, int]]
    """The seat's earlier moves, as (index in `Solver.decisions`, index in its `replies`)."""


class Solver(Protocol):
    """The full tree of a small game. It is used for evaluation, and never for training."""

    @property
    def decisions(self) -> Sequence[Decision]: ...

    def exploitability(self, probabilities: Sequence[Sequence[float]]) -> float:
        """Return the exploitability of playing the replies of `decisions` with `probabilities`."""


class Game(Env):
    """Holds a separate conversation per seat, so that neither observes the other's messages."""

    roles: ClassVar[Mapping[str, type[Move]]]
    """The name and move schema of the two roles, in seat order."""
    penalty: float = 1.0
    """Subtracted from a seat's reward for each illegal reply."""
    falls_back: bool = True
    """If True, `scripted_move` replaces an illegal reply. If False, the game ends."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.invalid: tuple[list[bool], list[bool]] = ([], [])
        self._messages_by_seat: tuple[list[Message], list[Message]] = ([], [])
        self._fallback_notices = ["", ""]
        self._episode_ended = False

    @abstractmethod
    def turn(self) -> int: ...

    @abstractmethod
    def rules(self, seat: int) -> str:
        """Return the system prompt of `seat`."""

    @abstractmethod
    def observe(self) -> str:
        """Return the observation that the current seat receives before it moves."""

    @abstractmethod
    def legal_moves(self) -> Sequence[Move]:
        """Return the moves that exploration samples from."""

    @abstractmethod
    def apply(self, move: Any) -> Step:
        """Apply the legal `move` of the current seat."""

    def is_legal(self, move: Move) -> bool:
        """Override this if `legal_moves` cannot list every legal move."""
        return move in self.legal_moves()

    def scripted_move(self) -> Move:
        """Return the move of the player that generates the logs and is the first opponent."""
        return self.whim.choice(self.legal_moves())

    def held_out_move(self) -> Move:
        """Return the move of the evaluation opponent, which training never plays against."""
        return self.scripted_move()

    def solver(self) -> Solver | None:
        return None

    @cached_property
    def luck(self) -> random.Random:
        """The random generator for chance events, such as dealing cards."""
        return random.Random(self.seed)

    @cached_property
    def whim(self) -> random.Random:
        """The scripted players' random generator, separate so that they do not affect `luck`."""
        return random.Random(f"whim {self.seed}")

    def view(self, seat: int) -> Conversation:
        messages = self._messages_by_seat[seat]
        if not messages:
            messages.append({"role": "system", "content": self.rules(seat)})
        if not self._episode_ended and seat == self.turn() and messages[-1]["role"] != "user":
            messages.append(
                {"role": "user", "content": self._fallback_notices[seat] + self.observe()}
            )
        return Conversation(list(messages))

    def step(self, reply: str) -> Step:
        self.view(seat := self.turn())
        # Record the reply unchanged. A fallback move is reported in the next user message.
        self._messages_by_seat[seat].append({"role": "assistant", "content": reply})
        self._fallback_notices[seat], move = "", self._parse_legal_move(reply, seat)
        self.invalid[seat].append(move is None)
        step = self._apply_illegal_move_penalty(seat) if move is None else self.apply(move)
        self._episode_ended = step.terminated or step.truncated
        return step

    def _parse_legal_move(self, reply: str, seat: int) -> Move | None:
        try:
            move = list(self.roles.values())[seat].model_validate_json(reply)
        except ValidationError:
            return None
        return move if self.is_legal(move) else None

    def _apply_illegal_move_penalty(self, seat: int) -> Step:
        step = Step([0.0, 0.0], terminated=True)
        if self.falls_back:
            move = self.scripted_move()
            self._fallback_notices[seat] = (
                f"That was no legal move. {move.text} was played for you.\n"
            )
            step = self.apply(move)
        rewards = [reward - self.penalty * (i == seat) for i, reward in enumerate(step.rewards)]
        return replace(step, rewards=rewards)

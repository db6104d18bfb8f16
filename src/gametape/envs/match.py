"""Runs environments against players, and builds the resulting episodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from gametape.envs.env import Env
from gametape.envs.game import INVALID, Game
from gametape.episode import Episode, Policy
from gametape.errors import GametapeError
from gametape.progress import create_progress_bar

MAX_STEPS = 1000

EnvT = TypeVar("EnvT", bound=Env)


@dataclass(eq=False)  # hashed by identity, so that a match can be a dictionary key
class Match(Generic[EnvT]):
    """One environment instance and the rewards that it has returned."""

    seed: int
    env: EnvT
    seat_count: int
    finished: bool = False
    truncated: bool = False
    history: list[tuple[int, Sequence[float]]] = field(default_factory=list)
    """For each step, the seat that replied and the reward of every seat."""

    def apply_reply(self, reply: str) -> None:
        seat, step = self.env.turn(), self.env.step(reply)
        if not isinstance(step.rewards, Sequence) or len(step.rewards) != self.seat_count:
            raise GametapeError(
                f"env.name: Step.rewards must be a sequence of length {self.seat_count}, "
                "with one reward per seat"
            )
        self.history.append((seat, step.rewards))
        self.finished = step.terminated or step.truncated
        self.truncated = step.truncated and not step.terminated
        if not self.finished and len(self.history) == MAX_STEPS:
            raise GametapeError(
                f"env.name: the episode with seed {self.seed} did not end in {MAX_STEPS} steps; "
                "step() must return a Step with `terminated` or `truncated` set"
            )

    def build_episode(self, seat: int) -> Episode:
        view = self.env.view(seat)
        turn_count = sum(message["role"] == "assistant" for message in view.messages)
        rewards = self._assign_rewards(seat, turn_count)
        episode_id = str(self.seed)
        episode = Episode(
            episode_id, episode_id, list(view.messages), rewards, self.truncated, view.tools
        )
        if isinstance(self.env, Game):
            fields = {INVALID: [*self.env.invalid[seat], None]}
            return replace(episode, id=f"{episode_id}-{list(self.env.roles)[seat]}", fields=fields)
        return episode

    def _assign_rewards(self, seat: int, turn_count: int) -> list[float]:
        """Add each reward of `seat` to its latest turn, or to its first if it had not yet moved."""
        move_count = sum(moving_seat == seat for moving_seat, _ in self.history)
        if turn_count < move_count:
            raise GametapeError(
                f"env.name: view({seat}) has {turn_count} assistant messages after {move_count} "
                "replies; it must include every reply, also the last one"
            )
        if not move_count and any(step_rewards[seat] for _, step_rewards in self.history):
            raise GametapeError(
                f"env.name: with seed {self.seed}, seat {seat} has a nonzero reward but never "
                "moved; a seat can be rewarded only in an episode in which it moves"
            )
        rewards = [0.0] * turn_count
        # The simulator may start the conversation with scripted assistant messages.
        first_turn_index, completed_moves = turn_count - move_count, 0
        for moving_seat, step_rewards in self.history if move_count else ():
            completed_moves += moving_seat == seat
            rewards[first_turn_index + max(completed_moves - 1, 0)] += step_rewards[seat]
        return rewards


Player = Callable[[Sequence[Match[EnvT]]], Mapping[Match[EnvT], str]]
"""Given the matches that need a reply, returns a reply for those in which it has the turn."""


def run_matches(matches: Sequence[Match[EnvT]], players: Sequence[Player[EnvT]]) -> None:
    """Step all `matches` in lockstep until they finish.

    In each step, every player is called once, in order, with the unfinished matches that no
    earlier player has replied to. A model therefore decodes all its replies in one batch.
    """
    with create_progress_bar("playing", len(matches), "episode") as progress_bar:
        while active_matches := [match for match in matches if not match.finished]:
            replies: dict[Match[EnvT], str] = {}
            for player in players:
                replies.update(player([match for match in active_matches if match not in replies]))
            for match in active_matches:
                if match not in replies:
                    raise GametapeError(
                        f"env.name: turn() returned {match.env.turn()!r}; it must be a seat from "
                        f"0 to {match.seat_count - 1}"
                    )
                match.apply_reply(replies[match])
            progress_bar.update(sum(match.finished for match in active_matches))


def create_policy_player(policy: Policy, seats: Mapping[Match[EnvT], int]) -> Player[EnvT]:
    """Return a player that replies with `policy` from the seat `seats[match]`."""

    def generate_replies(matches: Sequence[Match[EnvT]]) -> dict[Match[EnvT], str]:
        selected = [match for match in matches if match.env.turn() == seats[match]]
        views = [match.env.view(seats[match]) for match in selected]
        return dict(zip(selected, policy.reply(views), strict=True))

    return generate_replies


def create_scripted_player(choose_reply: Callable[[Match[EnvT]], str | None]) -> Player[EnvT]:
    """Return a player that calls `choose_reply` per match. None defers to the next player."""

    def choose_replies(matches: Sequence[Match[EnvT]]) -> dict[Match[EnvT], str]:
        return {match: reply for match in matches if (reply := choose_reply(match)) is not None}

    return choose_replies


def count_invalid_moves(episode: Episode) -> int:
    return sum(map(bool, episode.fields.get(INVALID, ())))

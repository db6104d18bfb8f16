"""Plays games between scripted players and adapters, decoding all adapters in one batch."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from gametape import distributed
from gametape.envs.arena import Arena
from gametape.envs.game import Game
from gametape.envs.match import Match, create_scripted_player, run_matches
from gametape.episode import Episode
from gametape.models.adapters.handle import REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.policy import ModelPolicy
from gametape.selfplay.opponent import PLAYER_DECODING

T = TypeVar("T")
SCRIPTED = "scripted"
MATCH_BATCH_SIZE = 20_000


@dataclass(frozen=True)
class Pairing:
    seed: int
    players: Sequence[str]
    """For each seat, an adapter's name or SCRIPTED."""
    exploring_seat: int | None = None
    """The seat that makes a random legal move with the runner's `exploration` probability."""

    @classmethod
    def for_seat(
        cls, seed: int, seat: int, player: str, opponent: str, exploring_seat: int | None = None
    ) -> Self:
        """Return the pairing with `player` in `seat`, and `opponent` in the other seat."""
        return cls(seed, (opponent, player) if seat else (player, opponent), exploring_seat)


class MatchRunner:
    def __init__(
        self, backbone: Backbone, arena: Arena, longest_reply: int, exploration: float
    ) -> None:
        self._backbone, self._arena, self._exploration = backbone, arena, exploration
        self._config = create_generation_config(backbone, PLAYER_DECODING, longest_reply)

    def play_pairings(
        self, pairings: Sequence[Pairing], seed: int, map_episodes: Callable[[Episode, Episode], T]
    ) -> list[T]:
        """Play each pairing, and return `map_episodes` applied to its two labelled episodes."""
        rng = random.Random(f"{seed} {distributed.get_rank()}")
        # This is only the default adapter: `generate_replies` is given one for each row.
        clone = self._backbone.adapters.get_handle(REFERENCE)
        policy = ModelPolicy(self._backbone, self._config, adapter=clone, seed=rng.getrandbits(62))

        def play_shard(shard: Sequence[Pairing]) -> list[T]:
            return [
                map_episodes(*episodes)
                for start in range(0, len(shard), MATCH_BATCH_SIZE)
                for episodes in self._play_batch(
                    shard[start : start + MATCH_BATCH_SIZE], policy, rng
                )
            ]

        return distributed.map_across_ranks(play_shard, pairings)

    def _play_batch(
        self, pairings: Sequence[Pairing], policy: ModelPolicy, rng: random.Random
    ) -> list[tuple[Episode, Episode]]:
        matches = self._arena.task.start_games([pairing.seed for pairing in pairings])
        pairing_by_match = dict(zip(matches, pairings, strict=True))

        def choose_scripted_reply(match: Match[Game]) -> str | None:
            game, seat, pairing = match.env, match.env.turn(), pairing_by_match[match]
            if seat == pairing.exploring_seat and rng.random() < self._exploration:
                return rng.choice(game.legal_moves()).text
            return game.scripted_move().text if pairing.players[seat] == SCRIPTED else None

        def generate_replies(pending: Sequence[Match[Game]]) -> dict[Match[Game], str]:
            views = [match.env.view(match.env.turn()) for match in pending]
            names = [pairing_by_match[match].players[match.env.turn()] for match in pending]
            adapters = [self._backbone.adapters.get_handle(name) for name in names]
            replies = policy.generate_replies(views, adapters=adapters)
            return {match: reply.text for match, reply in zip(pending, replies, strict=True)}

        run_matches(matches, [create_scripted_player(choose_scripted_reply), generate_replies])
        episodes = self._arena.label_episodes(
            [match.build_episode(seat) for match in matches for seat in (0, 1)]
        )
        return list(zip(episodes[::2], episodes[1::2], strict=True))

"""Creates a simulator's environments, and plays their episodes in batches."""

import inspect
from collections.abc import Iterator, Sequence
from typing import cast

from gametape.envs.env import Env
from gametape.envs.game import Game
from gametape.envs.match import Match, create_policy_player, create_scripted_player, run_matches
from gametape.envs.seeds import split_of_seed
from gametape.envs.settings import EnvSettings
from gametape.episode import Episode, Policy
from gametape.errors import GametapeError
from gametape.plugins import load_plugin

LOG_BATCH_SIZE = 5000
# A game's logs include random legal moves, so that the cloned policy can generate all of them.
LOGGED_RANDOM_MOVE_PROBABILITY = 0.5


class Task:
    """The environments that `env.name` and `env.options` describe."""

    def __init__(self, settings: EnvSettings, role: str | None = None) -> None:
        """In a game, a policy plays `role`. If that is None, its role alternates with the seed."""
        if settings.reference is None:
            raise GametapeError("data.path and env.name are both null; set at least one of them")
        self.settings, self.role = settings, role
        self._env_class = env_class = load_plugin(settings.reference, "env.name")
        if not (inspect.isclass(env_class) and issubclass(env_class, Env)):
            raise GametapeError(f"env.name: '{settings.name}' is not a subclass of Env")
        if inspect.isabstract(env_class):
            missing_methods = ", ".join(sorted(env_class.__abstractmethods__))
            raise GametapeError(f"env.name: '{settings.name}' must define {missing_methods}")
        try:
            inspect.signature(env_class).bind(0, **settings.options)
        except TypeError as error:
            raise GametapeError(f"env.options: {settings.name} {error}") from error
        self.roles: list[str] = []
        """The role of each seat. Empty if the environment is not a `Game`."""
        if issubclass(env_class, Game):
            self.roles = list(getattr(env_class, "roles", ()))
            if len(self.roles) != 2 or not all(name.isidentifier() for name in self.roles):
                raise GametapeError(
                    "env.name: a game needs two `roles` whose names are Python identifiers; "
                    f"'{settings.name}' has {self.roles}"
                )
        if role is not None and role not in self.roles:
            raise GametapeError(
                f"'{role}' is not one of the roles of {settings.name}, which are {self.roles}"
            )

    def create_env(self, seed: int) -> Env:
        return self._env_class(seed, **self.settings.options)

    def create_game(self, seed: int) -> Game:
        if not self.roles:
            raise GametapeError(f"env.name: '{self.settings.name}' is not a subclass of Game")
        return cast(Game, self.create_env(seed))

    def start_games(self, seeds: Sequence[int]) -> list[Match[Game]]:
        return [Match(seed, self.create_game(seed), seat_count=2) for seed in seeds]

    def play(self, policy: Policy | None, seeds: Sequence[int]) -> list[Episode]:
        """Return one episode per seed. In a game, a `policy` of None is the scripted player."""
        if policy and not self.roles:
            return [episodes[0] for episodes in self.play_seats([policy], seeds)]
        matches = self.start_games(seeds)
        seats = {
            match: self.roles.index(self.role) if self.role else match.seed % 2 for match in matches
        }

        def choose_scripted_reply(match: Match[Game]) -> str:
            game = match.env
            is_held_out = game.turn() != seats[match] and split_of_seed(match.seed) != "train"
            return (game.held_out_move() if is_held_out else game.scripted_move()).text

        players = [create_policy_player(policy, seats)] if policy else []
        run_matches(matches, [*players, create_scripted_player(choose_scripted_reply)])
        return [match.build_episode(seats[match]) for match in matches]

    def play_seats(self, policies: Sequence[Policy], seeds: Sequence[int]) -> list[list[Episode]]:
        """Play with one policy per seat. Return, for each seed, one episode per seat."""
        matches = [Match(seed, self.create_env(seed), len(policies)) for seed in seeds]
        players = [
            create_policy_player(policy, dict.fromkeys(matches, seat))
            for seat, policy in enumerate(policies)
        ]
        run_matches(matches, players)
        return [[match.build_episode(seat) for seat in range(len(policies))] for match in matches]

    def logs(self) -> list[Episode]:
        """Return the episodes of the environment's logging policy."""
        return list(self.stream_logs())

    def stream_logs(self) -> Iterator[Episode]:
        episode_count, log_seed = self.settings.logged_episodes, self.settings.log_seed
        policy = self.create_env(0).logging_policy(log_seed)
        if policy is None and not self.roles:
            raise GametapeError(
                f"data.path is null, and env.name '{self.settings.name}' has no logging_policy; "
                "set data.path or define that method"
            )
        seeds = range(log_seed * episode_count, (log_seed + 1) * episode_count)
        for start in range(0, episode_count, LOG_BATCH_SIZE):
            batch = seeds[start : start + LOG_BATCH_SIZE]
            yield from self._generate_game_logs(batch) if self.roles else self.play(policy, batch)

    def _generate_game_logs(self, seeds: Sequence[int]) -> list[Episode]:
        matches = self.start_games(seeds)
        run_matches(matches, [create_scripted_player(_choose_logged_reply)])
        episodes = (match.build_episode(match.seed % 2) for match in matches)
        return [episode for episode in episodes if episode.turns]


def _choose_logged_reply(match: Match[Game]) -> str:
    game = match.env
    if game.whim.random() < LOGGED_RANDOM_MOVE_PROBABILITY:
        return game.whim.choice(game.legal_moves()).text
    return game.scripted_move().text

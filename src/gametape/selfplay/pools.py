"""The pools of frozen players for both roles, and their pairwise payoffs."""

from functools import cache, partial
from itertools import product

import numpy as np

from gametape.envs.match import count_invalid_moves
from gametape.envs.seeds import PAYOFF_SEEDS
from gametape.envs.task import Task
from gametape.episode import Episode
from gametape.errors import GametapeError
from gametape.models.backbone import Backbone
from gametape.selfplay.equilibrium import compute_mixtures
from gametape.selfplay.exploitability import compute_exploitability, compute_reply_probabilities
from gametape.selfplay.league_state import LeagueState
from gametape.selfplay.match_runner import SCRIPTED, MatchRunner, Pairing
from gametape.selfplay.settings import LeagueSettings


class Pools:
    def __init__(
        self,
        backbone: Backbone,
        task: Task,
        match_runner: MatchRunner,
        settings: LeagueSettings,
        seed: int,
    ) -> None:
        self._match_runner, self._settings, self._seed = match_runner, settings, seed
        self.solver = solver = task.create_game(0).solver()
        self._get_strategy = solver and cache(
            partial(compute_reply_probabilities, solver, backbone)
        )
        self.state = LeagueState(roles=task.roles, pools=[[SCRIPTED], []], payoffs=[[]])
        self.add_member(1, SCRIPTED)

    def add_member(self, seat: int, name: str) -> float:
        """Play `name` against every opponent and add it. Return its fraction of invalid moves."""
        state, game_count = self.state, self._settings.payoff_games
        opponents = state.pools[1 - seat]
        # Every pair plays the same seeds, which reduces the sampling error of their differences.
        first_seed = PAYOFF_SEEDS + self._seed % 100 * game_count
        pairings = [
            Pairing.for_seat(seed, seat, name, opponent)
            for seed, opponent in product(range(first_seed, first_seed + game_count), opponents)
        ]

        def summarize_game(*episodes: Episode) -> tuple[float, ...]:
            """Return both seats' returns, and the new member's invalid and total move counts."""
            returns = (episode.episode_return for episode in episodes)
            return *returns, count_invalid_moves(episodes[seat]), len(episodes[seat].turns)

        summaries = self._match_runner.play_pairings(
            pairings, self._seed + sum(map(len, state.pools)), summarize_game
        )
        means = np.reshape(summaries, (game_count, len(opponents), -1)).mean(0)
        invalid_fraction = float(means[:, 2].sum() / (means[:, 3].sum() or 1))
        if invalid_fraction > (limit := self._settings.most_invalid):
            raise GametapeError(
                f"league: {invalid_fraction:.0%} of the replies of {name} are invalid moves; "
                f"league.most_invalid is {limit:g}. Train sft longer, or lower the actor's "
                "learning_rate"
            )

        state.pools[seat].append(name)
        new_payoffs = means[:, :2].tolist()
        if seat:
            for row, payoff in zip(state.payoffs, new_payoffs, strict=True):
                row.append(payoff)
        else:
            state.payoffs.append(new_payoffs)
        mixtures = compute_mixtures(state.payoff_matrix, self._settings.draw)
        state.shares = [mixture.tolist() for mixture in mixtures]
        return invalid_fraction

    def sample_members(self, seat: int, count: int, rng: np.random.Generator) -> list[str]:
        pool, probabilities = self.state.pools[seat], self.state.shares[seat]
        return [pool[index] for index in rng.choice(len(pool), count, p=probabilities)]

    def compute_exploitability(self) -> float | None:
        """Return the exploitability of the two mixtures, or None if the game has no solver."""
        if not (self.solver and self._get_strategy):
            return None
        mixtures = [
            [
                (probability, self._get_strategy(name, seat))
                for name, probability in zip(self.state.pools[seat], probabilities, strict=True)
                if probability
            ]
            for seat, probabilities in enumerate(self.state.shares)
        ]
        return compute_exploitability(self.solver, mixtures)

"""Alternating best responses against a growing pool (Lanctot et al., 2017)."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gametape import distributed
from gametape.envs.arena import Arena
from gametape.envs.seeds import ROLLOUT_SEEDS
from gametape.episode import Episode
from gametape.methods.job import Job
from gametape.metrics_recorder import MetricPoint, MetricsRecorder, format_metrics
from gametape.models.adapters.handle import POLICY
from gametape.selfplay.league_state import LeagueState
from gametape.selfplay.match_runner import MatchRunner, Pairing
from gametape.selfplay.opponent import FrozenOpponent
from gametape.selfplay.pools import Pools
from gametape.selfplay.response import Learner, clone_legal_moves
from gametape.selfplay.settings import LeagueSettings
from gametape.training.checkpoints import Checkpoint, CheckpointFile, Checkpoints


def train_league(
    job: Job,
    arena: Arena,
    settings: LeagueSettings = LeagueSettings(),
    learner: Learner = Learner(),
    opponents: Sequence[FrozenOpponent] = (),
) -> LeagueState:
    """Train a league from the clone, which must be able to generate both roles' moves.

    Afterwards the backbone has an adapter for each pool member, and one named
    `get_final_adapter_name(role)` for each role's distilled mixture.
    """
    league = _League(job, arena, settings)
    for opponent in opponents:
        league.pools.add_member(arena.task.roles.index(opponent.role), opponent.name)
    for generation in range(settings.generations):
        league.run_generation(generation, learner)
    for seat in (0, 1):
        league.distil_mixture(seat)
    return league.pools.state


def get_final_adapter_name(role: str) -> str:
    return f"final-{role}"


class _League:
    def __init__(self, job: Job, arena: Arena, settings: LeagueSettings) -> None:
        self._job, self._settings, self._roles = job, settings, arena.task.roles
        self._match_runner = MatchRunner(
            job.backbone, arena, job.turns.longest_reply, settings.exploration
        )
        self.pools = Pools(job.backbone, arena.task, self._match_runner, settings, job.seed)

    def run_generation(self, generation: int, learner: Learner) -> None:
        """Train one generation, or restore it from its checkpoint."""
        job, name = self._job, f"{self._roles[generation % 2]}-{generation}"
        file = job.checkpoints and job.checkpoints.allocate_file(name)
        if checkpoint := file and file.load():
            self._restore_generation(name, checkpoint)
            status = "already completed"
        else:
            phase_checkpoints = job.checkpoints and job.checkpoints.create_scope(name)
            self._train_generation(generation, name, learner, phase_checkpoints)
            if file:
                self._save_generation(name, file)
            if phase_checkpoints:
                shutil.rmtree(phase_checkpoints.directory, ignore_errors=True)
            metrics = self.pools.state.generations[generation]
            job.journal.record_point(MetricPoint("league", generation, metrics))
            status = format_metrics(metrics)
        if distributed.get_rank() == 0:
            print(f"  {name}: {status}", flush=True)

    def distil_mixture(self, seat: int) -> None:
        """Clone the mixture of `seat`, from games that are each played by one sampled member."""
        job, settings, role = self._job, self._settings, self._roles[seat]
        generation = settings.generations + seat
        rng = np.random.default_rng([job.seed, generation])
        players = self.pools.sample_members(seat, settings.distil_games, rng)
        # The opponent explores, so that the training data also covers off-equilibrium states.
        episodes = self._collect_episodes(generation, seat, players, rng, exploring_seat=1 - seat)
        clone_legal_moves(job, episodes, settings.distil, f"distil_{role}")
        job.backbone.adapters.copy_adapter(POLICY, get_final_adapter_name(role))

    def _save_generation(self, name: str, file: CheckpointFile) -> None:
        adapters, parts = self._job.backbone.adapters, {}
        if name in adapters:  # a generation whose returns were constant has no adapter
            parts["weights"] = adapters.get_weights(adapters.get_handle(name)).state_dict()
        file.save(Checkpoint(parts, self.pools.state.model_dump()))

    def _restore_generation(self, name: str, checkpoint: Checkpoint) -> None:
        self.pools.state = LeagueState.model_validate(checkpoint.metadata)
        if checkpoint.parts:
            adapters = self._job.backbone.adapters
            handle = adapters.create_adapter(name, 0)
            adapters.get_weights(handle).load_state_dict(checkpoint.parts["weights"])

    def _train_generation(
        self, generation: int, name: str, learner: Learner, checkpoints: Checkpoints | None
    ) -> None:
        job, state, seat = self._job, self.pools.state, generation % 2
        rng = np.random.default_rng([job.seed, generation])
        players = [state.pools[seat][-1]] * self._settings.rollouts
        episodes = self._collect_episodes(generation, seat, players, rng, exploring_seat=seat)
        returns, metrics = [episode.episode_return for episode in episodes], {}
        if returns and np.ptp(returns) > 1e-9 * np.abs(returns).max():
            seed = int(rng.integers(2**32))
            learner.train_response(
                replace(job, seed=seed, journal=MetricsRecorder(), checkpoints=checkpoints),
                episodes,
            )
            job.backbone.adapters.copy_adapter(POLICY, name)
            # The gain is measured against the mixtures from before the new member was added.
            mixture, opponent_mixture = state.shares[seat], state.shares[1 - seat]
            invalid_fraction = self.pools.add_member(seat, name)
            member_returns = np.moveaxis(state.payoff_matrix[seat], seat, 0) @ opponent_mixture
            gain = float(member_returns[-1] - member_returns[:-1] @ mixture)
            metrics = {"gain": gain, "invalid_share": invalid_fraction}
        elif distributed.get_rank() == 0:
            print(
                f"warning: every rollout for {name} has the same return, so it is neither trained "
                "nor added to a pool. Increase league.exploration, or reward partial success",
                file=sys.stderr,
            )
        if (exploitability := self.pools.compute_exploitability()) is not None:
            metrics["exploitability"] = exploitability
        state.generations.append(metrics)

    def _collect_episodes(
        self,
        generation: int,
        seat: int,
        players: list[str],
        rng: np.random.Generator,
        *,
        exploring_seat: int,
    ) -> list[Episode]:
        """Play each of `players` against a sampled opponent, and return the episodes of `seat`."""
        settings = self._settings
        opponents = self.pools.sample_members(1 - seat, len(players), rng)
        first_seed = ROLLOUT_SEEDS + generation * max(settings.rollouts, settings.distil_games)
        pairings = [
            Pairing.for_seat(first_seed + index, seat, player, opponent, exploring_seat)
            for index, (player, opponent) in enumerate(zip(players, opponents, strict=True))
        ]
        episodes = self._match_runner.play_pairings(
            pairings, int(rng.integers(2**62)), lambda *seat_episodes: seat_episodes[seat]
        )
        return [episode for episode in episodes if episode.turns]

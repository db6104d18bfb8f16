"""Online ArCHer: rounds of rollouts, critic steps and actor steps."""

from collections.abc import Mapping
from functools import partial
from itertools import islice
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from gametape import distributed
from gametape.arrays import Ints, sort_unique
from gametape.envs.seeds import ROLLOUT_SEEDS
from gametape.episode import Splits
from gametape.errors import GametapeError
from gametape.methods.job import Job
from gametape.methods.reinforce import Reinforce
from gametape.methods.selection import BestWeightsTracker
from gametape.methods.settings import ArcherSettings, BootstrapSettings
from gametape.methods.simulator import Simulator
from gametape.methods.transitions import Transitions
from gametape.methods.turn_values import TurnValues, get_turn_nodes
from gametape.models.critic import Critic
from gametape.models.values.features import FeatureTable
from gametape.tokens.store import build_turns, get_columns
from gametape.tokens.tokenization import tokenize_episodes
from gametape.tokens.turns import Turns
from gametape.training.examples import Examples
from gametape.training.phase import Phase, Stateful, get_validation_steps
from gametape.training.stepper import Stepper


class OnPolicyValues(TurnValues):
    """Regresses V on the target Q of replies sampled from the actor, not of the stored replies."""

    sampled_reply_features: FeatureTable
    """For each state, the features of the replies sampled in it."""

    def compute_v_target(self, rows: Ints, state: Tensor, logged_q: Tensor) -> Tensor:
        replies = self.sampled_reply_features(self.transitions.state[rows]).unbind(1)
        q = torch.stack([self.target.compute_q(state, reply) for reply in replies])
        return q.clamp(*self.transitions.bounds).mean(0)

    def load_actor_turns(self, job: Job, actor: Reinforce) -> None:
        """Replace the training data with `actor.turns`, and sample replies in each state."""
        turns, extractor = actor.turns, actor.critic.reader
        self.transitions = Transitions.from_one_step(turns, job.scale, job.gamma)
        self.features = extractor.extract_features(turns).cache_features(get_turn_nodes(turns))
        self.examples = self.transitions.create_examples(held_out=False, by_episode=False)
        states, first_rows = np.unique(turns.state, return_index=True)
        prompts = actor.repeat_prompts(first_rows)
        replies = distributed.map_across_ranks(actor.create_sampler().generate_tokens, prompts)
        samples = Turns.from_replies(prompts, replies)
        features = extractor.extract_features(samples).cache_features(samples.last)
        self.sampled_reply_features = FeatureTable(
            states, features(samples.last).unflatten(0, (len(states), -1))
        )


class ReplayBuffer:
    """The turns of the latest `capacity` episodes."""

    def __init__(self, turns: Turns, capacity: int) -> None:
        self.turns, self._capacity = Turns.from_tables([turns]), capacity

    def add_turns(self, new_turns: Turns) -> None:
        turns = Turns.from_tables([self.turns, new_turns])
        self.turns = turns[turns.episode > turns.episode[-1] - self._capacity]

    def state_dict(self) -> dict[str, Tensor]:
        return {name: torch.tensor(column) for name, column in get_columns(self.turns).items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.turns = build_turns(lambda name: state[name].numpy())


def train_online(job: Job, critic: Critic, settings: ArcherSettings) -> None:
    """Continue from the offline actor and critic. Keep the pair with the best validation return."""
    if job.simulator is None:
        raise GametapeError(
            "archer.online.rounds: online training needs a simulator; pass `simulator` to Job.of"
        )
    logged_turns = job.turns[job.turns.labelled & ~job.turns.held_out]
    capacity, rng = settings.online.buffer_episodes, np.random.default_rng(job.seed)
    buffer = ReplayBuffer(_sample_episodes(logged_turns, capacity, rng), capacity)
    actor = Reinforce(job, critic, settings, buffer.turns)
    mean_value_settings = BootstrapSettings(
        expectile=0.5, polyak_rate=settings.polyak_rate, polyak_interval=settings.polyak_interval
    )
    values = OnPolicyValues(
        critic.heads,
        Transitions.from_one_step(buffer.turns, job.scale, job.gamma),
        critic.reader.extract_features(buffer.turns),
        mean_value_settings,
    )

    objectives = nn.ModuleList([actor, values]).eval()
    phase = Phase("online", objectives, job.seed, job.journal, job.checkpoints)
    if not phase.finished:
        _run_rounds(job, job.simulator, phase, actor, values, buffer)
    objectives.requires_grad_(False)


def _run_rounds(
    job: Job,
    simulator: Simulator,
    phase: Phase,
    actor: Reinforce,
    values: OnPolicyValues,
    buffer: ReplayBuffer,
) -> None:
    online, heads_fit, actor_fit = actor.settings.online, actor.settings.heads, actor.settings.actor
    total_critic_steps = online.rounds * online.critic_steps
    total_actor_steps = (online.rounds - online.warm_up_rounds) * online.actor_steps
    critic_stepper = Stepper(
        values, phase.name, total_critic_steps, heads_fit.learning_rate, heads_fit.weight_decay
    )
    actor_stepper = Stepper(actor, phase.name, total_actor_steps, online.actor_learning_rate)
    tracker = BestWeightsTracker(nn.ModuleList([actor.adapter, values.heads]))
    validation_rounds = get_validation_steps(online.checks, online.rounds)

    def validate_actor() -> float:
        mean_return = simulator.measure_validation_return(job.backbone, job.turns.longest_reply)
        phase.record_point({"validation_return": mean_return})
        tracker.record_candidate(phase.completed_steps, mean_return)
        return mean_return

    if not phase.completed_steps:
        job.journal.record_metrics(phase.name, {"offline_return": validate_actor()})
    checkpoint_parts: dict[str, Stateful] = {
        "critic": critic_stepper,
        "actor": actor_stepper,
        "best": tracker,
        "buffer": buffer,
    }
    with phase.iterate_steps(online.rounds, "round", **checkpoint_parts) as round_numbers:
        for round_number in round_numbers:
            rng = np.random.default_rng([job.seed, round_number])
            first_seed = ROLLOUT_SEEDS + (round_number - 1) * online.rollouts
            episodes = distributed.map_across_ranks(
                partial(simulator.arena.play, actor.create_sampler()),
                range(first_seed, first_seed + online.rollouts),
            )
            rollout_turns = tokenize_episodes(Splits(episodes, []), job.backbone.chat)
            replayed_turns = _sample_episodes(buffer.turns, online.replayed, rng)
            actor.turns = Turns.from_tables([rollout_turns, replayed_turns])
            actor.examples = Examples.from_rows(actor.turns.rows)
            buffer.add_turns(rollout_turns)

            metrics = {"rollout_return": fmean(episode.episode_return for episode in episodes)}
            values.load_actor_turns(job, actor)
            metrics |= _run_steps(critic_stepper, online.critic_steps, heads_fit.batch_size, rng)
            if round_number > online.warm_up_rounds:
                metrics |= _run_steps(actor_stepper, online.actor_steps, actor_fit.batch_size, rng)
            phase.record_point(metrics)
            if round_number in validation_rounds:
                validate_actor()

    critic_stepper.close()
    actor_stepper.close()
    best = tracker.restore_best()
    phase.finish_phase(
        {"kept_round": best.index, "validation_return": best.validation_return} if best else {}
    )


def _sample_episodes(turns: Turns, episode_count: int, rng: np.random.Generator) -> Turns:
    return turns.sample_episodes(episode_count / len(sort_unique(turns.episode)), rng)


def _run_steps(
    stepper: Stepper, step_count: int, batch_size: int, rng: np.random.Generator
) -> dict[str, float]:
    """Run `step_count` optimiser steps, and return the loss terms of the last."""
    examples = stepper.objective.examples
    batches = islice(examples.sample_batches(min(batch_size, len(examples)), rng), step_count)
    terms = [stepper.run_step(rows) for rows in batches][-1]
    stepper.raise_on_failure(terms)
    return terms

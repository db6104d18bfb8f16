"""Plays the free-text tasks, and expresses returns as the share of the gap that they close."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from benchmarks.free_text_tasks import TASKS, generate_logs, get_evaluation_seeds
from benchmarks.free_text_tasks.base import FreeTextTask, measure_scripted_return
from gametape.api import Episode, Policy
from gametape.models.text_critic import TextCritic, split_replies

CANDIDATE_COUNT = 32
EXTREME_FRACTION, EXTREME_REWARD = 0.01, 1e6
REFERENCE_EPISODE_COUNT = 4000
CORRUPTIONS = ("none", "shuffled", "extreme")

ChooseReplies = Callable[[Sequence[FreeTextTask]], Sequence[str]]
Gaps = dict[str, list[float]]
"""For `logged` and `unseen` phrasings: the share closed, and the half-width of its 95% interval."""


def create_logs(task: str, episode_count: int, draw: int, corruption: str) -> list[Episode]:
    episodes, rng = generate_logs(task, episode_count, draw), random.Random(draw)
    outcomes = [episode.episode_return for episode in episodes]
    if corruption == "shuffled":
        rng.shuffle(outcomes)
    elif corruption == "extreme":
        for index in rng.sample(range(episode_count), round(EXTREME_FRACTION * episode_count)):
            outcomes[index] = rng.choice([-EXTREME_REWARD, EXTREME_REWARD])
    return [
        replace(episode, rewards=[0.0] * (len(episode.turns) - 1) + [outcome])
        for episode, outcome in zip(episodes, outcomes, strict=True)
    ]


@dataclass(frozen=True)
class Scorer:
    """Scores by expected outcome, on scenarios that no logs contain."""

    task: str
    draw: int
    turn_count: int
    """The approximate number of turns to play with each kind of phrasing."""

    @cached_property
    def reference_returns(self) -> tuple[float, float]:
        return (
            measure_scripted_return(self.task, "logging", REFERENCE_EPISODE_COUNT, self.draw),
            measure_scripted_return(self.task, "optimal", REFERENCE_EPISODE_COUNT, self.draw),
        )

    def play_episodes(self, choose_replies: ChooseReplies, unseen: bool) -> list[FreeTextTask]:
        mean_length = np.mean([len(e.turns) for e in generate_logs(self.task, 100, self.draw)])
        seeds = get_evaluation_seeds(round(self.turn_count / mean_length), self.draw)
        active = envs = [TASKS[self.task](seed, unseen, True) for seed in seeds]
        while active:
            replies = zip(active, choose_replies(active), strict=True)
            active = [env for env, reply in replies if not env.step(reply).terminated]
        return envs

    def measure_gaps(self, choose_replies: ChooseReplies) -> Gaps:
        (logged, optimal), gaps = self.reference_returns, {}
        for phrasings in ("logged", "unseen"):
            envs = self.play_episodes(choose_replies, phrasings == "unseen")
            shares = (np.array([env.expected_outcome for env in envs]) - logged) / (
                optimal - logged
            )
            half_width = 1.96 * shares.std(ddof=1) / np.sqrt(len(shares))
            gaps[phrasings] = np.round([shares.mean(), half_width], 3).tolist()
        return gaps

    def score_policy(self, policy: Policy) -> Gaps:
        return self.measure_gaps(lambda envs: policy.reply([env.view() for env in envs]))

    def score_critic(self, critic: TextCritic | None) -> Gaps:
        """Take the critic's choice among samples of the logging policy; without one, the first."""
        rng, count = random.Random(self.draw), CANDIDATE_COUNT if critic else 1

        def choose_replies(envs: Sequence[FreeTextTask]) -> list[str]:
            replies = [env.sample_logged_reply(rng) for env in envs for _ in range(count)]
            if critic is None:
                return replies
            conversations = [env.view() for env in envs for _ in range(count)]
            values = critic.rank_replies(split_replies(conversations, replies), count)
            best = values.reshape(-1, count).argmax(1) + count * np.arange(len(envs))
            return [replies[index] for index in best]

        return self.measure_gaps(choose_replies)

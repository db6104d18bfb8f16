"""A sample of held-out episodes, as transitions between states."""

from collections.abc import Iterable

import numpy as np
import torch

from gametape.arrays import compute_returns_to_go
from gametape.episode import Episode
from gametape.logs.splits import sample_by_group

MIN_GROUP_COUNT = 30
# The limit of the turn count including repeats, as a multiple of `max_turns`.
MAX_REPEAT_MULTIPLE = 10


class EstimateUnavailableError(Exception):
    """The logs do not support an estimate of a policy's return. The message gives the reason."""


class Sample:
    """Rewards are in standard deviations of the return. Tensors have an entry for each turn."""

    def __init__(self, held_out: Iterable[Episode], max_turns: int) -> None:
        self.episodes = episodes = _sample_episodes(held_out, max_turns)
        names, groups = np.unique([episode.group for episode in episodes], return_inverse=True)
        totals = np.array([episode.total_reward for episode in episodes], float)
        if len(names) < MIN_GROUP_COUNT or np.ptp(totals) == 0:
            raise EstimateUnavailableError(
                f"an estimate needs {MIN_GROUP_COUNT} labelled groups of held-out episodes, "
                "not all "
                f"with one return; there are {len(names)}"
            )
        self.scale, self.groups = float(totals.std()), len(names)
        self.mean, self.lowest, self.highest = (
            float(statistic(totals)) / self.scale for statistic in (np.mean, np.min, np.max)
        )

        truncated = np.flatnonzero([episode.truncated for episode in episodes])
        self.states = [
            episode.get_conversation_before(i) for episode in episodes for i in episode.turns
        ]
        """One for each turn, and then one for the end of each truncated episode."""
        self.states += [
            episodes[i].get_conversation_before(len(episodes[i].messages)) for i in truncated
        ]
        self.replies = [episode.messages[i] for episode in episodes for i in episode.turns]

        lengths = np.array([len(episode.turns) for episode in episodes])
        stops, next_state = np.cumsum(lengths), np.arange(len(self.replies)) + 1
        next_state[stops - 1] = -1
        next_state[stops[truncated] - 1] = len(self.replies) + np.arange(len(truncated))
        self.next_state = torch.tensor(next_state)
        """The next state, or -1 after termination."""
        self.initial_states = torch.tensor(stops - lengths)
        """Each episode's first turn."""
        self.group = torch.tensor(np.repeat(groups, lengths))
        rewards = [np.array(episode.rewards) / self.scale for episode in episodes]
        self.reward = torch.tensor(np.concatenate(rewards))
        self.returns_to_go = torch.tensor(np.concatenate([*map(compute_returns_to_go, rewards)]))


def _sample_episodes(episodes: Iterable[Episode], max_turns: int) -> list[Episode]:
    """Take labelled episodes in a fixed random order, up to `max_turns` distinct turns."""
    labelled = (episode for episode in episodes if episode.rewards is not None)
    sampled, seen, turns = [], set[int](), 0
    for episode in sample_by_group(labelled, MAX_REPEAT_MULTIPLE * max_turns, "offline"):
        seen.update(hash(repr(episode.messages[: i + 1])) for i in episode.turns)
        turns += len(episode.turns)
        if len(seen) > max_turns or turns > MAX_REPEAT_MULTIPLE * max_turns:
            break
        sampled.append(episode)
    return sampled

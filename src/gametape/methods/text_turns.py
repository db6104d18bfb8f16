"""The episodes of a job that the text critic reads, and their rows in the job's turns."""

from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from gametape.arrays import Ints, sort_unique
from gametape.episode import Episode
from gametape.methods.job import Job

# Larger logs are sampled, because time and memory grow with the number of turns.
MAX_TURNS = 40_000


@dataclass(frozen=True)
class TextTurns:
    episodes: list[Episode]
    rows: Ints
    """The row in `job.turns` of each turn of `episodes`."""

    @classmethod
    def from_job(cls, job: Job) -> Self:
        """Take the labelled episodes of both splits, or a sample that depends only on the seed."""
        assert job.load_episodes
        labelled = job.turns[job.turns.labelled]
        rng = np.random.default_rng(job.seed)
        episode_ids = sort_unique(labelled.sample_episodes(MAX_TURNS / len(labelled), rng).episode)
        splits, selected = job.load_episodes(), set(episode_ids.tolist())
        episodes = enumerate(chain(splits.train, splits.validation))
        return cls(
            [episode for index, episode in episodes if index in selected],
            np.flatnonzero(np.isin(job.turns.episode, episode_ids)),
        )

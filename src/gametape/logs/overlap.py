"""Counts the held-out episodes whose messages equal those of a training episode."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from gametape.episode import Episode
from gametape.logs.splits import SPLITS


class Overlap:
    """Equal text under different ids is an independent sample, so it is counted but not removed."""

    def __init__(self) -> None:
        self._hashes = {split: array("q") for split in SPLITS}

    def track_episodes(
        self, episodes: Iterable[tuple[str, Episode]]
    ) -> Iterator[tuple[str, Episode]]:
        for split, episode in episodes:
            self._hashes[split].append(hash(repr(episode.messages)))
            yield split, episode

    def get_counts(self) -> dict[str, int]:
        train, *held_out = SPLITS
        return {s: int(np.isin(self._hashes[s], self._hashes[train]).sum()) for s in held_out}

"""Assigns splits by a hash of the group, so that adding logs never moves an episode."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator

from gametape.episode import Episode
from gametape.errors import GametapeError
from gametape.logs.settings import DataSettings

SPLITS = ("train", "validation", "test")


def get_split(group: str, settings: DataSettings) -> str:
    draw = int.from_bytes(hashlib.sha256(group.encode()).digest()[:8]) / 2**64
    if draw < settings.test_share:
        return "test"
    return "validation" if draw < settings.test_share + settings.validation_share else "train"


def assign_splits(
    episodes: Iterable[Episode], settings: DataSettings
) -> Iterator[tuple[str, Episode]]:
    """Yield (split name, episode) pairs."""
    used_splits = set()
    for episode in episodes:
        used_splits.add(split := get_split(episode.group, settings))
        yield split, episode
    if "train" not in used_splits:
        raise GametapeError(
            f"{settings.source}: every group fell into validation or test; "
            "training needs more episodes, or more distinct groups"
        )


def sample_by_group(episodes: Iterable[Episode], count: int, purpose: str) -> list[Episode]:
    """Return the first `count` episodes in a pseudorandom group order seeded by `purpose`."""

    def get_sort_key(episode: Episode) -> bytes:
        return hashlib.sha256(f"{purpose} {episode.group}".encode()).digest()

    return heapq.nsmallest(count, episodes, key=get_sort_key)

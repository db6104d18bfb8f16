"""Validation of the episodes that a caller passes to `Job.of`."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized

from gametape.episode import Episode
from gametape.errors import GametapeError


def collect_episodes(episodes: Iterable[Episode], parameter: str) -> list[Episode]:
    """Return `episodes` as a list, iterating once. Errors name the argument as `parameter`.

    Tokenization checks that there is one reward per assistant message.
    """
    try:
        iterator = iter(episodes)
    except TypeError:
        raise GametapeError(
            f"`{parameter}` must be an iterable of Episode, not {type(episodes).__name__}"
        ) from None
    collected = list(iterator)
    for index, episode in enumerate(collected):
        if not isinstance(episode, Episode):
            raise GametapeError(
                f"`{parameter}`: item {index} has type {type(episode).__name__}, not Episode; "
                "use api.Logs to read log files"
            )
        _check_messages(episode)
        _check_rewards(episode)
    return collected


def _check_messages(episode: Episode) -> None:
    if not isinstance(episode.messages, Sequence) or not all(
        isinstance(message, Mapping) and "role" in message for message in episode.messages
    ):
        raise GametapeError(
            f"episode {episode.id}: `messages` must be a list of dicts that each have a 'role'"
        )


def _check_rewards(episode: Episode) -> None:
    if episode.rewards is None:
        return
    try:
        is_valid = isinstance(episode.rewards, Sized) and all(map(math.isfinite, episode.rewards))
    except (TypeError, ValueError, OverflowError):
        is_valid = False
    if not is_valid:
        raise GametapeError(
            f"episode {episode.id}: `rewards` must be a list of finite numbers, one per assistant "
            "message, or None for an unlabelled episode"
        )

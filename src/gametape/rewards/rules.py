"""The reward components that need no model. Each scores one episode."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from pydantic_core import from_json

from gametape.episode import Episode, Message
from gametape.errors import GametapeError
from gametape.logs import value_parsing
from gametape.logs.records import Fault
from gametape.rewards.settings import FieldOptions, LengthOptions, PatternOptions, TurnCostOptions
from gametape.settings import Settings

Scores = Sequence[float] | None


def score_logged(episode: Episode, _options: Settings) -> Scores:
    """Return the rewards from the logs or the simulator."""
    return episode.rewards


def score_field(episode: Episode, options: FieldOptions) -> Scores:
    *turn_values, episode_value = episode.fields.get(options.name, [None])
    values = (
        turn_values if options.per == "turn" else [*[None] * (len(turn_values) - 1), episode_value]
    )
    try:
        numbers = [_map_value(value, options) for value in values]
    except Fault as error:
        raise GametapeError(f"episode {episode.id}: {error}; map it in options.values") from error
    return None if all(n is None for n in numbers) else [n or 0.0 for n in numbers]


def _map_value(value: Any, options: FieldOptions) -> float | None:
    if value is None:
        return None
    for key, number in options.values.items():
        if _normalize_value(key) == _normalize_value(value):
            return number
    if options.values:
        raise Fault(f"'{options.name}' has the value {value!r:.40}")
    return value_parsing.parse_number(value, options.name)


def _normalize_value(value: Any) -> str:
    return (value_parsing.parse_identifier(value) or "").casefold()


def score_pattern(episode: Episode, options: PatternOptions) -> Scores:
    """Match `options.regex` in the messages of `options.role`, from each reply up to the next."""
    scores = []
    for start, end in pairwise([*episode.turns, len(episode.messages)]):
        texts = (m["content"] for m in episode.messages[start:end] if m["role"] == options.role)
        match_count = sum(len(re.findall(options.regex, text)) for text in texts)
        scores.append(float(match_count if options.count else match_count > 0))
    return scores


def score_length(episode: Episode, options: LengthOptions) -> Scores:
    texts = (reply["content"] for reply in _get_replies(episode))
    sizes = (len(text.split() if options.unit == "words" else text) for text in texts)
    return [float(max(0, size - options.free)) for size in sizes]


def score_turn_cost(episode: Episode, options: TurnCostOptions) -> Scores:
    return [-options.cost] * len(episode.turns)


def score_valid_json(episode: Episode, _options: Settings) -> Scores:
    return [float(_is_json(reply)) for reply in _get_replies(episode)]


def _is_json(reply: Message) -> bool:
    if calls := reply.get("tool_calls"):
        return all(isinstance(call["function"]["arguments"], dict) for call in calls)
    try:
        return isinstance(from_json(reply["content"], allow_inf_nan=False), dict | list)
    except ValueError:
        return False


def _get_replies(episode: Episode) -> list[Message]:
    return [episode.messages[i] for i in episode.turns]

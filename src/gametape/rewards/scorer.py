"""The base classes of reward components that run a model."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from gametape.episode import Episode, Message
from gametape.rewards.cache import LabelCache, ResultBatches
from gametape.rewards.rules import Scores
from gametape.rewards.settings import Per


class ModelReward(ABC):
    def __init__(self, cache: LabelCache) -> None:
        self.cache = cache
        self.metrics: Counter[str] = Counter()

    @abstractmethod
    def __call__(self, episodes: Sequence[Episode]) -> list[Scores]: ...

    def is_model_labelled(self, episode: Episode) -> bool:
        """Return whether the scores of `episode` come from the model and not from the logs."""
        return True

    def fit_model(self, train: Iterable[Episode], file: Path | None) -> None:  # noqa: B027
        """Fit the model to the training split, and save it to `file`."""

    def load_model(self, file: Path) -> None:  # noqa: B027
        """Load what `fit_model` saved."""


class Scorer(ModelReward):
    """Makes one request per episode or per turn. Any failed request leaves the episode unscored."""

    per: Per
    identity: Any
    """Everything besides the request that a response depends on. It is part of the cache key."""

    @abstractmethod
    def build_request(self, messages: Sequence[Message]) -> Any:
        """Return the model's input for `messages`, as JSON-serialisable data."""

    @abstractmethod
    def score_batch(self, requests: list[Any]) -> ResultBatches: ...

    def __call__(self, episodes: Sequence[Episode]) -> list[Scores]:
        def get_end_indices(episode: Episode) -> list[int]:
            return [i + 1 for i in episode.turns] if self.per == "turn" else [len(episode.messages)]

        requests = [
            self.build_request(e.messages[:end]) for e in episodes for end in get_end_indices(e)
        ]
        responses = self.cache.get_or_compute(self.identity, requests, self.score_batch)
        self.metrics["failed"] += responses.count(None)
        scores, remaining = list[Scores](), iter(responses)
        for episode in episodes:
            values = list(islice(remaining, len(get_end_indices(episode))))
            scores.append(
                None if None in values else [0.0] * (len(episode.turns) - len(values)) + values
            )
        return scores

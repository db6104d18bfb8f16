"""Applies reward components to episodes."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gametape.episode import Episode
from gametape.errors import GametapeError
from gametape.plugins import load_plugin
from gametape.rewards.cache import LabelCache, ResultBatches
from gametape.rewards.rules import Scores
from gametape.rewards.scorer import ModelReward
from gametape.rewards.settings import Component, RewardSettings

Reward = Callable[[Sequence[Episode]], Sequence[Scores]]
"""For each episode, one score per turn, or None where it cannot be scored."""

# The number of episodes per call of a user's function whose scores are cached.
CACHE_BATCH_SIZE = 64


class Labeller:
    """Sums the weighted components. An episode that any cannot score is unlabelled."""

    def __init__(
        self,
        settings: RewardSettings,
        *,
        cache: Path | None = None,
        learned: Path | None = None,
        versions: Mapping[str, Any] | None = None,
    ) -> None:
        """`cache` is the file of cached scores, and `learned` the directory of fitted models.

        A component's cached scores are reused while its entry in `versions` is unchanged.
        """
        self._components = [
            _ComponentScorer(
                name, component, LabelCache(cache), learned, (versions or {}).get(name)
            )
            for name, component in settings.components.items()
        ]

    def __call__(self, episodes: Sequence[Episode]) -> list[Episode]:
        columns = [scorer.score_episodes(episodes) for scorer in self._components]
        return [
            self._combine_scores(e, scores) for e, *scores in zip(episodes, *columns, strict=True)
        ]

    def fit_components(self, train: Callable[[], Iterable[Episode]]) -> None:
        """Fit the components that learn from the labelled part of the training split."""
        for scorer in self._components:
            scorer.fit_components(train)

    def get_metrics(self) -> dict[str, float]:
        models = [scorer for scorer in self._components if isinstance(scorer.reward, ModelReward)]
        return {f"{model.name}_{k}": v for model in models for k, v in model.reward.metrics.items()}

    def _combine_scores(self, episode: Episode, scores: Sequence[Scores]) -> Episode:
        scored = [
            (scorer, turn_scores)
            for scorer, turn_scores in zip(self._components, scores, strict=True)
            if turn_scores is not None
        ]
        rewards = None
        if len(scored) == len(scores):
            turns = zip(*(turn_scores for _, turn_scores in scored), strict=True)
            weights = [scorer.component.weight for scorer, _ in scored]
            rewards = [sum(map(float.__mul__, weights, turn)) for turn in turns]
        return replace(
            episode,
            rewards=rewards,
            components={scorer.name: turn_scores for scorer, turn_scores in scored},
            model_labelled=[
                scorer.name for scorer, _ in scored if scorer.is_model_labelled(episode)
            ],
        )


class _ComponentScorer:
    def __init__(
        self, name: str, component: Component, cache: LabelCache, learned: Path | None, version: Any
    ) -> None:
        self.name, self.component, self._cache, self._version = name, component, cache, version
        self._key, self._options = f"rewards.components.{name}", component.built_in
        self._file = learned / f"{quote(name, safe='')}.npz" if learned else None
        if self._options is None:
            _ = self.reward  # reports an error in the user's code immediately

    @cached_property
    def reward(self) -> Any:
        """Built at first use, because that may load a model."""
        source, options = load_plugin(self.component.reference, self._key), self._options
        if options is None:
            try:
                inspect.signature(source).bind([], **self.component.options)
            except TypeError as error:
                raise GametapeError(
                    f"{self._key}: '{self.component.source}' cannot be called: {error}"
                ) from error
            function: Reward = partial(source, **self.component.options)
            return partial(self._score_with_cache, function) if self.component.cache else function
        if not isinstance(source, type):
            return lambda episodes: [source(episode, options) for episode in episodes]
        reward: Any = source(options, self._cache)
        if self._file and self._file.exists():
            reward.load_model(self._file)
        return reward

    def fit_components(self, train: Callable[[], Iterable[Episode]]) -> None:
        with self._add_error_context():
            if isinstance(self.reward, ModelReward):
                self.reward.fit_model(train(), self._file)

    def is_model_labelled(self, episode: Episode) -> bool:
        return isinstance(self.reward, ModelReward) and self.reward.is_model_labelled(episode)

    def score_episodes(self, episodes: Sequence[Episode]) -> list[Scores]:
        with self._add_error_context():
            scores = _validate_results(episodes, self.reward(episodes))
        clip = self.component.clip
        return (
            [turn_scores and _clip_scores(turn_scores, *clip) for turn_scores in scores]
            if clip
            else scores
        )

    def _score_with_cache(self, reward: Reward, episodes: Sequence[Episode]) -> list[Scores]:
        def score_batches(requests: list[dict[str, Any]]) -> ResultBatches:
            for start in range(0, len(requests), CACHE_BATCH_SIZE):
                batch = [
                    Episode(**request) for request in requests[start : start + CACHE_BATCH_SIZE]
                ]
                yield list(enumerate(_validate_results(batch, reward(batch)), start))

        identity = [self.component.source, self.component.options, self._version]
        return self._cache.get_or_compute(identity, list(map(vars, episodes)), score_batches)

    @contextmanager
    def _add_error_context(self) -> Iterator[None]:
        try:
            yield
        except GametapeError as error:
            raise GametapeError(f"{self._key}: {error}") from error


def _clip_scores(scores: Sequence[float], low: float, high: float) -> list[float]:
    """A zero before the last turn means that there is no score, so it is not clipped."""
    return [min(max(s, low), high) if s or i == len(scores) else s for i, s in enumerate(scores, 1)]


def _validate_results(episodes: Sequence[Episode], results: Iterable[Scores]) -> list[Scores]:
    if len(results := list(results)) != len(episodes):
        raise GametapeError(f"{len(results)} results for {len(episodes)} episodes")
    return [
        s if s is None else _validate_scores(e, s) for e, s in zip(episodes, results, strict=True)
    ]


def _validate_scores(episode: Episode, scores: Sequence[float]) -> list[float]:
    try:
        numbers = [float(score) for score in scores]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != len(episode.turns) or not all(map(math.isfinite, numbers)):
        raise GametapeError(
            f"episode {episode.id} needs a list of {len(episode.turns)} finite numbers, one per "
            f"turn, and got {scores!r:.80}"
        )
    return numbers

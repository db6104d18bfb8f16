"""The model, data and options that every training method receives."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from typing import Self

import numpy as np

from gametape.arrays import Ints, sort_unique
from gametape.episode import Episode, Splits
from gametape.errors import GametapeError
from gametape.logs.summary import Summary
from gametape.methods.episode_validation import collect_episodes
from gametape.methods.result import TrainingResult
from gametape.methods.simulator import Simulator
from gametape.metrics_recorder import MetricsRecorder
from gametape.models.adapters.handle import POLICY
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.models.values.guidance import Guide
from gametape.rewards.outliers import OutlierClipper, RewardStatistics
from gametape.rewards.scale import compute_return_scale
from gametape.tokens.tokenization import tokenize_episodes
from gametape.tokens.turns import Turns
from gametape.training.checkpoints import Checkpoints
from gametape.training.loop import MetricsCallback, fit_objective
from gametape.training.objective import Objective
from gametape.training.settings import FitSettings

COUNTING_BATCH_SIZE = 10_000
BYTES_PER_FEATURE = 4


@dataclass(frozen=True)
class Job:
    backbone: Backbone
    turns: Turns
    scale: float = 1.0
    """The unit of learned values: rewards are divided by it."""
    gamma: float = 1.0
    seed: int = 0
    simulator: Simulator | None = None
    journal: MetricsRecorder = field(default_factory=MetricsRecorder)
    checkpoints: Checkpoints | None = None
    results: list[TrainingResult] = field(default_factory=list)
    """Holds the result of the latest method. Copies made by `dataclasses.replace` share it."""
    load_episodes: Callable[[], Splits] | None = None
    """Returns the episodes that `turns` was tokenised from. The text critic needs them."""
    critics: list[Critic] = field(default_factory=list)
    """Holds the latest pretrained critic. Copies share it."""

    def __post_init__(self) -> None:
        if not (isinstance(self.gamma, Real) and 0 < self.gamma <= 1):
            raise GametapeError(f"`gamma` must be a number in (0, 1], not {self.gamma!r}")
        if not (isinstance(self.seed, Integral) and 0 <= self.seed < 2**64):
            raise GametapeError(f"`seed` must be an integer in [0, 2**64), not {self.seed!r}")

    @classmethod
    def of(
        cls,
        backbone: Backbone,
        train: Iterable[Episode],
        validation: Iterable[Episode] = (),
        *,
        gamma: float = 1.0,
        seed: int = 0,
        simulator: Simulator | None = None,
        checkpoints: Checkpoints | None = None,
        clip_outliers: bool = True,
    ) -> Self:
        """Tokenize the episodes. Without `validation` episodes, no phase stops early.

        Episodes without an assistant message are ignored. `clip_outliers` clips returns far
        outside the range of the other training returns, with a warning.
        """
        train = collect_episodes(train, "train")
        validation = collect_episodes(validation, "validation")
        if not any(episode.turns for episode in train):
            raise GametapeError(
                f"`train` needs an episode with an assistant message; it has {len(train)} episodes "
                "and no such message"
            )
        if clip_outliers:
            clipper = OutlierClipper(RewardStatistics(train).compute_bounds())
            train = list(map(clipper.clip_episode, train))
            validation = list(map(clipper.clip_episode, validation))
            if clipper.clipped_count:
                advice = "If such rewards are real, pass clip_outliers=False."
                warnings.warn(f"{clipper.format_summary()} {advice}", stacklevel=2)
        turns = tokenize_episodes(Splits(train, validation), backbone.chat)
        returns = Summary(episode for episode in train if episode.turns).returns
        with np.errstate(over="ignore", invalid="ignore"):
            if returns and not math.isfinite(np.std(returns)):
                raise GametapeError("`train`: the variance of the returns overflows; rescale them")
        scale = compute_return_scale(returns, "`train`")
        job = cls(backbone, turns, scale, gamma, seed, simulator, checkpoints=checkpoints)
        return replace(job, load_episodes=partial(Splits, train, validation))

    @property
    def critic(self) -> Critic | None:
        return self.critics[0] if self.critics else None

    def record_critic(self, critic: Critic) -> Critic:
        """Make `critic` the one that methods without a critic parameter consult."""
        self.critics[:] = [critic]
        return critic

    def record_result(self, method: str, values: Critic | Guide | None = None) -> None:
        """Record that `method` has trained the current policy adapter."""
        self.results[:] = [
            TrainingResult(method, self.backbone.adapters.get_handle(POLICY), values)
        ]

    def fit_objective(
        self,
        objective: Objective,
        settings: FitSettings,
        phase: str,
        measure_metrics: MetricsCallback | None = None,
    ) -> Ints:
        """Run one training phase, and return the rows of `objective` that it trained on."""
        return fit_objective(
            objective,
            settings,
            phase=phase,
            seed=self.seed,
            journal=self.journal,
            measure=measure_metrics,
            checkpoints=self.checkpoints,
        )

    def sample_cacheable_turns(
        self,
        get_nodes: Callable[[Turns], Ints],
        cache_gb: float,
        *,
        include_unlabelled: bool = False,
    ) -> Turns:
        """Sample as many labelled episodes as have their features fit in `cache_gb` gigabytes.

        `get_nodes` returns the nodes to cache. With `include_unlabelled`, all episodes are
        returned if all of them fit.
        """

        def compute_cacheable_fraction(turns: Turns) -> float:
            # Turns that share nodes are adjacent in this order, so batches are counted separately.
            batch_count = math.ceil(len(turns) / COUNTING_BATCH_SIZE)
            batches = np.array_split(np.argsort(turns.last), batch_count)
            node_count = sum(len(sort_unique(get_nodes(turns[rows]))) for rows in batches)
            return cache_gb * 1e9 / (node_count * self.backbone.width * BYTES_PER_FEATURE)

        labelled = self.turns[self.turns.labelled]
        has_unlabelled = len(labelled) < len(self.turns)
        if include_unlabelled and has_unlabelled and compute_cacheable_fraction(self.turns) >= 1:
            return self.turns
        rng = np.random.default_rng(self.seed)
        return labelled.sample_episodes(compute_cacheable_fraction(labelled), rng)

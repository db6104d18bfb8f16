"""A language model on this machine, as a judge."""

from collections.abc import Sequence
from functools import cached_property

import torch

from gametape.episode import Conversation, Message
from gametape.models.actor import Actor
from gametape.models.backbone import Backbone
from gametape.models.settings import ModelSettings
from gametape.progress import create_progress_bar
from gametape.reward_models.encoders import pin_model
from gametape.rewards.cache import LabelCache, ResultBatches
from gametape.rewards.scorer import Scorer
from gametape.rewards.settings import LocalJudgeOptions
from gametape.rewards.transcripts import build_judge_prompt

BATCH_SIZE = 16
# If all valid scores together have less probability than this, the request has failed.
MIN_SCORE_PROBABILITY = 0.05


class LocalJudge(Scorer):
    """Computes the expected score under the model's probabilities, with one forward pass."""

    def __init__(self, options: LocalJudgeOptions, cache: LabelCache) -> None:
        super().__init__(cache)
        name, revision, version = pin_model(options)
        self._options, self.per = options, options.per
        self._settings = ModelSettings(
            name=name, revision=revision, quantization=options.quantization, max_tokens=16_384
        )
        self.identity = [name, version, options.quantization]

    @cached_property
    def _actor(self) -> Actor:
        with torch.random.fork_rng():
            return Actor(Backbone(self._settings))  # a new adapter changes nothing

    def build_request(self, messages: Sequence[Message]) -> str:
        return build_judge_prompt(self._options, messages)

    def score_batch(self, requests: list[str]) -> ResultBatches:
        scores = range(self._options.lowest, self._options.highest + 1)
        with create_progress_bar("judging", len(requests), "judgement") as bar:
            for start in range(0, len(requests), BATCH_SIZE):
                batch = requests[start : start + BATCH_SIZE]
                conversations = [
                    Conversation([{"role": "user", "content": q}]) for q in batch for _ in scores
                ]
                with torch.no_grad():
                    likelihoods = self._actor.score(conversations, [*map(str, scores)] * len(batch))
                probs = likelihoods.log_prob.exp().view(len(batch), -1).cpu()
                masses, totals = probs.sum(1), probs @ torch.tensor(scores).float()
                means = [
                    float(t / m) if m >= MIN_SCORE_PROBABILITY else None
                    for t, m in zip(totals, masses, strict=True)
                ]
                yield list(enumerate(means, start))
                bar.update(len(batch))

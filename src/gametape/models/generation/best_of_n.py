"""A policy that samples several replies and returns the one with the highest Q."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from gametape.episode import Conversation
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.models.generation.loops import DEFAULT_MAX_REPETITIONS
from gametape.models.generation.policy import ModelPolicy
from gametape.models.text_critic import split_replies
from gametape.reply import Reply
from gametape.tokens.turns import Turns

# The critic is trained on logged replies only, and can overrate an improbable sample.
MIN_P = 0.01


class BestOfN:
    """Samples with `config`, at temperature 1 if it is greedy. Truncated replies rank last."""

    def __init__(
        self,
        backbone: Backbone,
        config: Any,
        critic: Critic,
        n: int,
        *,
        seed: int = 0,
        max_repetitions: int = DEFAULT_MAX_REPETITIONS,
    ) -> None:
        config = copy.copy(config)
        config.temperature = config.temperature if config.do_sample else 1.0
        config.do_sample, config.min_p = True, MIN_P
        self.sampler = ModelPolicy(backbone, config, seed=seed, max_repetitions=max_repetitions)
        self.critic, self.n = critic, n
        self.truncation_counts = self.sampler.truncation_counts

    def reply(self, conversations: Sequence[Conversation]) -> list[str]:
        return [reply.text for reply in self.generate_replies(conversations)]

    @torch.no_grad()
    def generate_replies(
        self, conversations: Sequence[Conversation], *, include_log_probs: bool = False
    ) -> list[Reply]:
        """The log-probabilities are those of the sampling policy, before the selection."""
        prompts = self.sampler.encode_prompts(conversations)
        prompts = [prompt for prompt in prompts for _ in range(self.n)]
        samples = self.sampler.decode_prompts(prompts, include_log_probs)
        replies = [sample.reply for sample in samples]
        if text_critic := self.critic.ranking_critic:
            repeated = [conversation for conversation in conversations for _ in range(self.n)]
            texts = list(map(self.sampler.backbone.chat.decode_tokens, replies))
            q_values = text_critic.rank_replies(split_replies(repeated, texts), self.n).tolist()
        else:
            q_values = self.critic.evaluate_turns(Turns.from_replies(prompts, replies))[0].tolist()
        sort_keys = list(zip(map(self.sampler.has_ended, replies), q_values, strict=True))
        groups = (range(start, start + self.n) for start in range(0, len(prompts), self.n))
        best_indices = (max(group, key=sort_keys.__getitem__) for group in groups)
        return self.sampler.build_replies([samples[index] for index in best_indices])

"""The public interface of a policy adapter: scoring, sampling, training and saving."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from gametape.episode import Conversation
from gametape.models.adapters.handle import POLICY
from gametape.models.backbone import Backbone
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.decoder import TokenMask
from gametape.models.generation.policy import ModelPolicy
from gametape.models.settings import DecodingSettings
from gametape.models.values.features import LiveFeatures
from gametape.models.values.guidance import Guide
from gametape.tokens.tokenization import tokenize_replies


@dataclass(frozen=True)
class Likelihood:
    """Per-reply sums over all reply tokens, including the end-of-turn token."""

    log_prob: Tensor
    entropy: Tensor
    tokens: Tensor


class Actor:
    def __init__(self, backbone: Backbone, adapter: str = POLICY, *, seed: int = 0) -> None:
        """Wrap the adapter named `adapter`. If it does not exist, create it with `seed`."""
        if adapter not in backbone.adapters:
            backbone.adapters.create_adapter(adapter, seed)
        self.backbone, self.adapter = backbone, backbone.adapters.get_handle(adapter)

    @classmethod
    def load(cls, folder: Path | str, backbone: Backbone, adapter: str = POLICY) -> Self:
        backbone.adapters.load_adapter(adapter, Path(folder))
        return cls(backbone, adapter)

    def save(self, folder: Path | str) -> None:
        self.backbone.adapters.save_adapter(self.adapter, Path(folder))
        self.backbone.chat.tokenizer.save_pretrained(folder)

    def parameters(self) -> Iterator[nn.Parameter]:
        """Unfreeze the adapter, and return its parameters for an optimiser."""
        return self.backbone.adapters.unfreeze_adapter(self.adapter).parameters()

    def score(self, conversations: Sequence[Conversation], replies: Sequence[str]) -> Likelihood:
        turns = tokenize_replies(conversations, replies, self.backbone.chat)
        features = LiveFeatures(self.backbone, self.adapter, turns.tree)
        totals = torch.zeros(len(turns), 2, device=self.backbone.device)
        for rows in features.split_batches(turns.last):
            actions = turns.get_actions(rows)
            hidden_states = features.compute_distinct(actions.state)
            entropies = features.vocabulary.compute_entropy(hidden_states.values)
            entropies = entropies[hidden_states.find_rows(actions.state)]
            log_probs = features.compute_action_log_probs(actions, hidden_states)
            turn_indices = torch.from_numpy(rows[actions.turn]).to(log_probs.device)
            totals = totals.index_add(0, turn_indices, torch.stack([log_probs, entropies], 1))
        lengths = torch.from_numpy(turns.get_reply_lengths(turns.rows)).to(totals.device)
        return Likelihood(totals[:, 0], totals[:, 1], lengths)

    def policy(
        self,
        decoding: DecodingSettings = DecodingSettings(),
        *,
        guide: Guide | None = None,
        mask: TokenMask | None = None,
        seed: int = 0,
    ) -> ModelPolicy:
        """With a `guide`, decode from its proposal adapter instead of this adapter."""
        config = create_generation_config(self.backbone, decoding)
        return ModelPolicy(
            self.backbone, config, adapter=self.adapter, guide=guide, mask=mask, seed=seed
        )

    def generate(
        self, conversations: Sequence[Conversation], decoding: DecodingSettings = DecodingSettings()
    ) -> list[str]:
        """Seed sampling from PyTorch's global generator, so each call gives new samples."""
        seed = int(torch.randint(2**62, ()))
        return self.policy(decoding, seed=seed).reply(conversations)

"""The public interface of a turn-level critic: scoring, training and saving."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from gametape.episode import Conversation
from gametape.errors import GametapeError
from gametape.models.adapters.handle import CRITIC
from gametape.models.assessment import Assessment
from gametape.models.backbone import Backbone
from gametape.models.text_critic import TextCritic, split_replies
from gametape.models.values.feature_extractors import (
    CRITIC_DIRECTORY,
    ENCODER_DIRECTORY,
    AdapterFeatureExtractor,
    EmbeddingFunction,
    EncoderFeatureExtractor,
    FeatureExtractor,
    FunctionFeatureExtractor,
)
from gametape.models.values.heads import HEADS_FILE, TurnHeads
from gametape.text_critic.sentences import TurnSentences
from gametape.tokens.tokenization import tokenize_replies
from gametape.tokens.turns import Turns


@dataclass(frozen=True)
class Values:
    """One value per conversation, on the scale of the rewards."""

    q: Tensor
    v: Tensor

    @property
    def advantage(self) -> Tensor:
        return self.q - self.v


@dataclass(frozen=True)
class Critic:
    reader: FeatureExtractor
    heads: TurnHeads
    text: TextCritic | None = None
    """Stacked with the heads, if the logs are free text."""
    assessment: Assessment | None = None
    """None if the logs were not tested for a signal."""

    @classmethod
    def new(cls, backbone: Backbone, *, hidden: int = 128, seed: int = 0) -> Self:
        """Create a critic adapter on `backbone`, with heads whose initial output is 0."""
        backbone.adapters.create_adapter(CRITIC, seed)
        heads = TurnHeads(backbone.width, hidden).to(backbone.device)
        return cls(AdapterFeatureExtractor(backbone), heads)

    @classmethod
    def load(
        cls, folder: Path | str, backbone: Backbone, embed: EmbeddingFunction | None = None
    ) -> Self:
        """A critic that was trained on an embedding function needs that function as `embed`."""
        directory = Path(folder)
        heads = TurnHeads.load(directory / HEADS_FILE).to(backbone.device)
        return cls(
            _load_extractor(directory, backbone, heads.pooled_tokens, embed),
            heads,
            TextCritic.load(directory, backbone.device),
            Assessment.load(directory),
        )

    def save(self, folder: Path | str) -> None:
        self.reader.save(Path(folder))
        self.heads.save(Path(folder, HEADS_FILE))
        for part in (self.text, self.assessment):
            if part:
                part.save(Path(folder))

    @property
    def lacks_signal(self) -> bool:
        """Whether pretraining tested for an effect of the replies, and found none."""
        return self.assessment is not None and self.assessment.source is None

    @property
    def ranking_critic(self) -> TextCritic | None:
        """The text critic, if it is the member that compares replies best."""
        return self.text if self.assessment and self.assessment.source == "text" else None

    def parameters(self) -> Iterator[nn.Parameter]:
        """Unfreeze the heads and the feature extractor, and return their parameters."""
        modules = [self.heads.requires_grad_(True), self.reader.unfreeze_weights()]
        return nn.ModuleList(filter(None, modules)).parameters()

    def values(self, conversations: Sequence[Conversation]) -> Tensor:
        """Return the state value V of each conversation, before its next reply."""
        return self.score(conversations, [""] * len(conversations)).v

    def score(self, conversations: Sequence[Conversation], replies: Sequence[str]) -> Values:
        turns = tokenize_replies(conversations, replies, self.reader.backbone.chat)
        return self.compute_values(turns, lambda: split_replies(conversations, replies))

    def compute_values(self, turns: Turns, get_sentences: Callable[[], TurnSentences]) -> Values:
        """Stack the heads' values of `turns` with the text critic's values of the same turns."""
        text_weight = self.text.weight if self.text else 0.0
        values = torch.zeros(2, len(turns), device=self.heads.offset.device)
        if text_weight < 1:
            values = (1 - text_weight) * self.heads.unit * torch.stack(self.evaluate_turns(turns))
        if self.text and text_weight and len(turns):
            q_and_v = self.text.values.compute_values(self.text.create_templates(get_sentences()))
            values = values + text_weight * torch.from_numpy(np.stack(q_and_v)).to(values)
        return Values(*values)

    def evaluate_turns(self, turns: Turns) -> tuple[Tensor, Tensor]:
        """Return the heads' Q and V of each turn, in multiples of `heads.unit`."""
        features = self.reader.extract_features(turns)
        values = torch.zeros(2, len(turns), device=self.heads.offset.device)
        for rows in features.split_batches(turns.last):
            state, reply = features(np.append(turns.state[rows], turns.last[rows])).chunk(2)
            q, v = self.heads.compute_q(state, reply), self.heads.compute_v(state)
            values[:, rows] = torch.stack([q, v]).amin(1)
        return values[0], values[1]


def _load_extractor(
    directory: Path, backbone: Backbone, pooled_tokens: int, embed: EmbeddingFunction | None
) -> FeatureExtractor:
    if (directory / CRITIC_DIRECTORY).is_dir():
        backbone.adapters.load_adapter(CRITIC, directory / CRITIC_DIRECTORY)
        return AdapterFeatureExtractor(backbone, pooled_tokens)
    if (directory / ENCODER_DIRECTORY).is_dir():
        return EncoderFeatureExtractor(backbone, str(directory / ENCODER_DIRECTORY))
    if embed is None:
        raise GametapeError(
            f"{directory} contains neither a critic adapter nor an encoder; pass the embedding "
            "function that the critic was trained with as `embed`"
        )
    return FunctionFeatureExtractor(backbone, embed)

"""Feature extractors of a turn critic: an adapter, a text encoder or an embedding function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import AutoModel

from gametape.arrays import Ints
from gametape.errors import GametapeError
from gametape.models.adapters.handle import CRITIC
from gametape.models.adapters.weights import Weights
from gametape.models.backbone import Backbone
from gametape.models.loading.text_encoder import load_text_encoder
from gametape.models.values.features import Features, LiveFeatures, PooledFeatures
from gametape.tokens.chat import DECODER_START
from gametape.tokens.layout import partition_by_cost
from gametape.tokens.turns import Turns

CRITIC_DIRECTORY, ENCODER_DIRECTORY = "critic", "encoder"
EmbeddingFunction = Callable[[list[str]], Any]
"""Maps texts to one vector each."""


class FeatureExtractor(ABC):
    pooled_tokens = 0

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone

    @property
    def vector_count(self) -> int:
        """The number of vectors that are concatenated into a node's features."""
        return 2 if self.pooled_tokens else 1

    def start_training(self) -> "FeatureExtractor":
        """Invalidate the critics that share the weights, and return the extractor to train."""
        return self

    @abstractmethod
    def extract_features(self, turns: Turns) -> Features:
        """Return the features of the states, replies and next states of `turns`."""

    @abstractmethod
    def unfreeze_weights(self) -> nn.Module | None:
        """Unfreeze and return the trainable weights, if there are any."""

    @abstractmethod
    def save(self, directory: Path) -> None: ...


class AdapterFeatureExtractor(FeatureExtractor):
    """Uses the critic adapter. One forward pass over an episode covers all its turns."""

    def __init__(self, backbone: Backbone, pooled_tokens: int = 0) -> None:
        super().__init__(backbone)
        if pooled_tokens and backbone.chat.encoder_decoder:
            raise GametapeError(
                f"critic.pooled_tokens is {pooled_tokens}, which requires a causal model; "
                "set it to 0 for an encoder-decoder model"
            )
        self.pooled_tokens = pooled_tokens
        self.adapter = backbone.adapters.get_handle(CRITIC)

    def start_training(self) -> FeatureExtractor:
        self.backbone.adapters.start_training(CRITIC)
        return AdapterFeatureExtractor(self.backbone, self.pooled_tokens)

    def extract_features(self, turns: Turns) -> Features:
        if self.pooled_tokens:
            return PooledFeatures(self.backbone, self.adapter, turns.tree, self.pooled_tokens)
        return LiveFeatures(self.backbone, self.adapter, turns.tree)

    def unfreeze_weights(self) -> nn.Module:
        return self.backbone.adapters.unfreeze_adapter(self.adapter)

    def save(self, directory: Path) -> None:
        self.backbone.adapters.save_adapter(self.adapter, directory / CRITIC_DIRECTORY)


class TextFeatureExtractor(FeatureExtractor):
    """Embeds each conversation and each reply as a separate text."""

    @abstractmethod
    def embed_texts(self, texts: list[str]) -> Tensor: ...

    def extract_features(self, turns: Turns) -> Features:
        return _TextFeatures(self, turns)


class EncoderFeatureExtractor(TextFeatureExtractor):
    """Uses the hidden state of the class token in an encoder such as RoBERTa."""

    def __init__(self, backbone: Backbone, name: str) -> None:
        super().__init__(backbone)
        self._encoder = encoder = load_text_encoder(
            name, None, "archer.encoder", AutoModel, torch.float32, backbone.device
        )
        if encoder.tokenizer.cls_token is None or encoder.config.is_encoder_decoder:
            raise GametapeError(f"archer.encoder: '{name}' is not an encoder with a class token")
        encoder.model.pooler = None

    def embed_texts(self, texts: list[str]) -> Tensor:
        half_length = self._encoder.max_tokens // 2
        # Truncate in the middle: the start defines the task, and the end is the current state.
        rows = [
            row if len(row) <= self._encoder.max_tokens else row[:half_length] + row[-half_length:]
            for row in self._encoder.tokenizer(texts, verbose=False)["input_ids"]
        ]
        with self.backbone.runner.create_autocast():
            output, _ = self._encoder.run_model(rows, self._encoder.tokenizer.pad_token_id)
        return output[0][:, 0]

    def unfreeze_weights(self) -> nn.Module:
        return Weights(self._encoder.model).requires_grad_(True)

    def save(self, directory: Path) -> None:
        self._encoder.model.save_pretrained(directory / ENCODER_DIRECTORY)
        self._encoder.tokenizer.save_pretrained(directory / ENCODER_DIRECTORY)


class FunctionFeatureExtractor(TextFeatureExtractor):
    """Uses an embedding function from the user, which is neither trained nor saved."""

    def __init__(self, backbone: Backbone, embed: EmbeddingFunction) -> None:
        super().__init__(backbone)
        self._embed = embed

    def embed_texts(self, texts: list[str]) -> Tensor:
        vectors = self._embed(texts)
        vectors = vectors if isinstance(vectors, Tensor) else torch.tensor(np.asarray(vectors))
        if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.isfinite().all():
            raise GametapeError(
                f"archer.embeddings: the function must return one finite vector per text; "
                f"for {len(texts)} texts it returned shape {tuple(vectors.shape)}"
            )
        return vectors.detach().float()

    def unfreeze_weights(self) -> None:
        return None

    def save(self, directory: Path) -> None:
        return None


class _TextFeatures(Features):
    def __init__(self, extractor: TextFeatureExtractor, turns: Turns) -> None:
        self._extractor, self._tree = extractor, turns.tree
        self._reply_nodes = np.setdiff1d(turns.last, turns.state)
        order = np.argsort(turns.last)
        rows = order[np.searchsorted(turns.last, self._reply_nodes, sorter=order)]
        self._reply_start_depths = turns.tree.get_depths(turns.state[rows]) + 1

    def __call__(self, nodes: Ints) -> Tensor:
        chat, reply_nodes = self._extractor.backbone.chat, self._reply_nodes
        reply_indices = np.searchsorted(reply_nodes, nodes).clip(max=len(reply_nodes) - 1)
        is_reply = reply_nodes[reply_indices] == nodes
        # The text of a state is the full conversation, and that of a reply is only the reply.
        start_depths = self._reply_start_depths[reply_indices] * is_reply
        embeddings = []
        for selected in filter(np.any, (~is_reply, is_reply)):  # separate batches need less padding
            spans = self._tree.get_sequences(nodes[selected], start_depths[selected])
            texts = (chat.decode_tokens(span[span != DECODER_START].tolist()) for span in spans)
            text_indices: dict[str, int] = {}
            rows = [text_indices.setdefault(text, len(text_indices)) for text in texts]
            embeddings.append(self._extractor.embed_texts(list(text_indices))[rows])
        return torch.cat(embeddings)[np.argsort(is_reply, kind="stable").argsort()]

    def split_batches(self, nodes: Ints) -> list[Ints]:
        """Batch by full path length, because a reply is usually embedded along with its state."""
        lengths = self._tree.get_depths(nodes) + 1
        order = np.argsort(lengths, kind="stable")  # minimises padding
        batch_ids = np.cumsum(lengths[order]) // self._extractor.backbone.runner.layout.max_tokens
        return np.split(order, np.flatnonzero(np.diff(batch_ids)) + 1)

    def split_shards(self, nodes: Ints, shard_count: int) -> list[Ints]:
        shard_ids = partition_by_cost(self._tree.get_depths(nodes) + 1, shard_count)
        return [np.flatnonzero(shard_ids == shard_id) for shard_id in range(shard_count)]

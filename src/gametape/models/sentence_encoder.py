"""Sentence embeddings for the text critic. Each distinct sentence is embedded once."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModel

from gametape.arrays import Floats32
from gametape.backends.selection import select_backend
from gametape.models.loading.text_encoder import load_text_encoder

MAX_TOKENS = 128


class SentenceEncoder:
    """Averages the encoder's hidden states. The weights are loaded at the first new sentence."""

    def __init__(self, name: str, revision: str | None, device: torch.device) -> None:
        dtype = select_backend(device).select_text_encoder_dtype()
        self._encoder = load_text_encoder(
            name, revision, "critic.text_encoder", AutoModel, dtype, device
        )
        self.name, self.revision = self._encoder.name, self._encoder.revision
        self._cache: dict[int, np.ndarray] = {}

    def embed_texts(self, texts: list[str]) -> Floats32:
        """Return one vector of norm 1 per text."""
        keys = _hash_texts(texts)
        missing = {
            key: text for key, text in zip(keys, texts, strict=True) if key not in self._cache
        }
        if missing:
            self._add_embeddings(missing)
        vectors = np.array([self._cache[key] for key in keys], np.float32)
        return vectors.reshape(len(texts), self._encoder.config.hidden_size)

    def save_cache(self, path: Path) -> None:
        """Embeddings reveal much of their texts, so the file must stay out of exports."""
        keys, vectors = np.array(list(self._cache), np.int64), np.array(list(self._cache.values()))
        save_file({"keys": keys, "vectors": vectors}, path)

    def load_cache(self, path: Path) -> None:
        arrays = load_file(path)
        self._cache.update(zip(arrays["keys"].tolist(), arrays["vectors"], strict=True))

    def _add_embeddings(self, texts: dict[int, str]) -> None:
        keys, tokenizer = list(texts), self._encoder.tokenizer
        max_length = min(MAX_TOKENS, self._encoder.max_tokens)
        valid_texts = [text.encode(errors="replace").decode() for text in texts.values()]
        rows = tokenizer(valid_texts, truncation=True, max_length=max_length)["input_ids"]
        for indices, output, mask in self._encoder.run_batches(rows, "embedding"):
            sums = (output[0].float() * mask[..., None]).sum(1)
            vectors = torch.nn.functional.normalize(sums).half().cpu().numpy()
            self._cache.update(zip((keys[index] for index in indices), vectors, strict=True))


def _hash_texts(texts: Iterable[str]) -> list[int]:
    digests = (hashlib.sha256(text.encode(errors="replace")).digest() for text in texts)
    return [int.from_bytes(digest[:8], signed=True) for digest in digests]

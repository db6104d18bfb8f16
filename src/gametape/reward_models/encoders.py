"""Runs a Hugging Face text model on batches of similar length."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from gametape.backends.selection import select_backend
from gametape.models.loading.hub import locate_model
from gametape.models.loading.text_encoder import load_text_encoder
from gametape.rewards.settings import ModelOptions

MAX_TOKENS = 8192


def pin_model(options: ModelOptions) -> tuple[str, str | None, Any]:
    """Return the model's name, its commit, and a value that identifies its version."""
    name, revision = locate_model(options.model, options.revision, "options.model")
    files = [] if revision else sorted(Path(name).iterdir())
    return (
        name,
        revision,
        revision or [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files],
    )


class TextModel:
    """The weights are loaded at the first batch, so fully cached labels need none."""

    def __init__(self, options: ModelOptions, auto_class: Any) -> None:
        self.name, revision, self.version = pin_model(options)
        backend = select_backend(PartialState().device)
        dtype = backend.select_text_encoder_dtype()
        self._encoder = encoder = load_text_encoder(
            self.name, revision, "options.model", auto_class, dtype, backend.device
        )
        self.config, self.tokenizer = encoder.config, encoder.tokenizer
        self.max_tokens: int = min(self.tokenizer.model_max_length, encoder.max_tokens, MAX_TOKENS)

    def run_batches(
        self, rows: Sequence[Sequence[int]]
    ) -> Iterator[tuple[list[int], Any, torch.Tensor]]:
        """Yield each batch's row indices, model output and attention mask."""
        return self._encoder.run_batches(rows, "labelling")

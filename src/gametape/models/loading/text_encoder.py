"""Loads a text encoder or classifier, as used by reward models and encoder critics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoTokenizer

from gametape.backends.selection import create_autocast, select_backend
from gametape.errors import GametapeError
from gametape.models.loading.hub import create_load_error, locate_model
from gametape.progress import create_progress_bar
from gametape.tokens.layout import Padded

# The limit for a model whose config states none.
DEFAULT_MAX_TOKENS = 8192
BATCH_TOKENS = 4096


@dataclass(frozen=True)
class TextEncoder:
    """Each part is loaded at its first use."""

    name: str
    revision: str | None
    setting: str
    """The key that error messages name."""
    auto_class: Any
    dtype: torch.dtype
    device: torch.device

    @cached_property
    def config(self) -> Any:
        return self._load_pretrained(AutoConfig)

    @cached_property
    def tokenizer(self) -> Any:
        return self._load_pretrained(AutoTokenizer)

    @cached_property
    def model(self) -> Any:
        model, loading_info = self._load_pretrained(
            self.auto_class, dtype=self.dtype, output_loading_info=True
        )
        if missing_keys := sorted(k for k in loading_info["missing_keys"] if "pooler" not in k):
            raise GametapeError(
                f"{self.setting}: '{self.name}' has no weights for {missing_keys[0]}"
            )
        return model.to(self.device).requires_grad_(False).eval()

    @property
    def max_tokens(self) -> int:
        # RoBERTa reserves two position embeddings for padding.
        return getattr(self.config, "max_position_embeddings", DEFAULT_MAX_TOKENS + 2) - 2

    def run_model(self, rows: Sequence[Sequence[int]], pad_token: int) -> tuple[Any, torch.Tensor]:
        """Return the model's output for the padded `rows`, and their attention mask."""
        padded = Padded.from_sequences(rows)
        mask = padded.mask.to(self.device)
        tokens = padded.tokens.to(self.device).masked_fill(mask == 0, pad_token)
        return self.model(input_ids=tokens, attention_mask=mask), mask

    def run_batches(
        self, rows: Sequence[Sequence[int]], description: str
    ) -> Iterator[tuple[list[int], Any, torch.Tensor]]:
        """Yield the row indices, model output and attention mask of batches of similar length."""
        pad_token = self.config.get_text_config().pad_token_id
        order = np.argsort([-len(row) for row in rows], kind="stable").tolist()
        dtype, start = select_backend(self.device).select_dtype("auto"), 0
        with create_progress_bar(description, len(rows), "text") as progress_bar:
            while start < len(rows):
                width = len(rows[order[start]])
                # Without a padding token, a decoder cannot tell where a shorter row ends.
                batch_size = 1 if pad_token is None else max(1, BATCH_TOKENS // width)
                indices = order[start : start + batch_size]
                with torch.no_grad(), create_autocast(self.device, dtype):
                    output, mask = self.run_model([rows[i] for i in indices], pad_token or 0)
                yield indices, output, mask
                start += len(indices)
                progress_bar.update(len(indices))

    def _load_pretrained(self, auto_class: Any, **options: Any) -> Any:
        try:
            return auto_class.from_pretrained(
                self.name, revision=self.revision, trust_remote_code=False, **options
            )
        except (OSError, ValueError) as error:
            raise create_load_error(self.setting, self.name, "a text model", error) from error


def load_text_encoder(
    name: str,
    revision: str | None,
    setting: str,
    auto_class: Any,
    dtype: torch.dtype,
    device: torch.device,
) -> TextEncoder:
    return TextEncoder(*locate_model(name, revision, setting), setting, auto_class, dtype, device)

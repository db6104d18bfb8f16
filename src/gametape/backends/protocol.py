"""The interface between models and device-specific computation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from gametape.tokens.layout import Batch


@dataclass(frozen=True)
class OptimizationSettings:
    """The properties of a model that decide which optimisations are valid."""

    frozen: bool
    """The base weights do not change."""
    copy_weights: bool
    """There is enough memory for unquantised copies of the weights."""
    prefix_trees: bool
    """The model receives the inputs of `build_attention_inputs`."""


class ComputeBackend(Protocol):
    """Every backend gives the outputs and gradients of `ReferenceBackend`, up to rounding."""

    device: torch.device
    logits_chunk_bytes: int
    """The size limit of the logits that are computed at once."""
    prefers_causal_rows: bool
    """Whether a batch with one path is faster as a plain causal row than as a tree."""

    def select_dtype(self, precision: str) -> torch.dtype:
        """Resolve `model.precision`. `auto` is bf16 only where the hardware implements it."""

    def select_text_encoder_dtype(self) -> torch.dtype:
        """Return the dtype for the weights of a text encoder that is not trained."""

    def get_total_memory(self) -> int:
        """Return the size of the device's memory in bytes."""

    def get_nf4_cache_directory(self, name: str, revision: str, dtype: torch.dtype) -> Path | None:
        """Return where to cache a Hub model after quantising it, or None if quantising is fast."""

    def optimize_model(self, model: Any, settings: OptimizationSettings) -> None:
        """Replace the layers of `model` with faster equivalents, in place."""

    def build_attention_inputs(
        self, batch: Batch, virtual_token_count: int, dtype: torch.dtype
    ) -> tuple[Batch, dict[str, Any]]:
        """Return the padded tree batch, and the model arguments that mask all non-ancestors.

        The first `virtual_token_count` keys are visible to every token.
        """

    def apply_linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """Compute `torch.nn.functional.linear`."""

"""The CPU backend."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gametape.backends.cpu import attention, layer_patches, linear, nf4_cache
from gametape.backends.cpu.allocator import retain_freed_memory
from gametape.backends.protocol import OptimizationSettings
from gametape.backends.reference import Forward, ReferenceBackend
from gametape.tokens.layout import Batch


class CpuBackend(ReferenceBackend):
    # The allocator maps new pages for anything larger, which is slow.
    logits_chunk_bytes = 24 * 2**20
    prefers_causal_rows = False

    def select_text_encoder_dtype(self) -> torch.dtype:
        return torch.float32

    def get_nf4_cache_directory(self, name: str, revision: str, dtype: torch.dtype) -> Path:
        return nf4_cache.get_cache_directory(name, revision, dtype)

    def optimize_model(self, model: Any, settings: OptimizationSettings) -> None:
        retain_freed_memory()
        super().optimize_model(model, settings)
        if settings.prefix_trees:
            attention.enable_tree_attention(model)

    def build_attention_inputs(
        self, batch: Batch, virtual_token_count: int, dtype: torch.dtype
    ) -> tuple[Batch, dict[str, Any]]:
        return attention.build_block_inputs(batch, virtual_token_count, dtype)

    def apply_linear(self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return linear.apply_linear(inputs, weight, bias)

    def _has_native_bf16(self) -> bool:
        # Emulated bf16 is slower than fp32.
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    def _create_forward(self, layer: Any, settings: OptimizationSettings) -> Forward | None:
        forward = layer_patches.create_forward(layer, settings)
        return forward or super()._create_forward(layer, settings)

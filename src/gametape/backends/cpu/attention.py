"""Blockwise attention over a prefix tree.

PyTorch's fused CPU kernel computes every masked pair. Here each block of queries gathers only the
keys that it can see: those in the block, and the ancestors of its first token.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, AttentionMaskInterface

from gametape.backends.tree_mask import Indices, build_attention_bias, get_key_ranges
from gametape.tokens.layout import Batch

IMPLEMENTATION_NAME = "gametape_tree"
# A tree up to STRIP_SIZE deep is one batch of small blocks. A deeper tree runs strip by strip.
BLOCK_SIZE, STRIP_SIZE = 32, 192
# In a deeper tree, the backward pass recomputes the attention weights instead of storing them.
MAX_DEPTH_WITHOUT_RECOMPUTATION = 1024


def enable_tree_attention(model: Any) -> None:
    AttentionInterface.register(IMPLEMENTATION_NAME, _compute_attention)
    AttentionMaskInterface.register(IMPLEMENTATION_NAME, AttentionMaskInterface()["sdpa"])
    model.set_attn_implementation(IMPLEMENTATION_NAME)


def build_block_inputs(
    batch: Batch, virtual_token_count: int, dtype: torch.dtype
) -> tuple[Batch, dict[str, Any]]:
    # Padding also limits the number of matmul shapes, each of which oneDNN compiles once.
    batch = batch.pad_to_multiple(BLOCK_SIZE)
    keys, subtree_ends = get_key_ranges(batch, virtual_token_count)
    queries, depth = keys[virtual_token_count:], int(batch.positions.max())

    def build_blocks(block_queries: Indices) -> _Blocks:
        visible = (keys <= block_queries[:, -1:]) & (subtree_ends > block_queries[:, :1])
        key_counts = visible.sum(1, keepdims=True)
        padded_count = key_counts.max() + -key_counts.max() % (BLOCK_SIZE // 2)
        is_key = np.arange(padded_count) < key_counts
        indices = np.zeros(is_key.shape, np.int64)
        indices[is_key] = np.flatnonzero(visible) % len(keys)
        bias = build_attention_bias(
            block_queries, keys[indices], subtree_ends[indices] * is_key, dtype, torch.device("cpu")
        )
        recompute = depth > MAX_DEPTH_WITHOUT_RECOMPUTATION
        return _Blocks(torch.from_numpy(indices).flatten(), bias, recompute)

    if depth > STRIP_SIZE:
        starts = range(0, len(queries), STRIP_SIZE)
        groups = [queries[None, start : start + STRIP_SIZE] for start in starts]
    else:
        groups = [queries.reshape(-1, BLOCK_SIZE)]
    # Any 4-D mask prevents `transformers` from building a causal one.
    mask = torch.zeros((1, 1, 1, 1), dtype=dtype)
    return batch, {"attention_mask": mask, "tree_blocks": [*map(build_blocks, groups)]}


@dataclass(frozen=True)
class _Blocks:
    key_indices: Tensor
    """The keys of each block, flattened."""
    bias: Tensor
    """[blocks, queries, keys]"""
    recompute: bool

    def compute_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Map inputs of shape [heads, tokens, width] to [tokens, heads, width]."""
        (head_count, token_count, width), key_heads = query.shape, len(key)
        block_count, block_size, key_count = self.bias.shape
        keys, values = (
            tensor.index_select(1, self.key_indices).view(key_heads * block_count, key_count, -1)
            for tensor in (key, value)
        )
        # Query heads that share a key head use one matmul.
        grouped_shape = (key_heads, block_count, -1, block_size)
        queries = query.view(key_heads, -1, block_count, block_size, width).transpose(1, 2)
        scores = queries.reshape(key_heads * block_count, -1, width) @ keys.transpose(1, 2)
        weights = (scores.view(*grouped_shape, key_count) + self.bias[:, None]).softmax(-1)
        output = (weights.view(scores.shape) @ values).view(*grouped_shape, width)
        return output.permute(1, 3, 0, 2, 4).reshape(token_count, head_count, -1)


def _compute_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    tree_blocks: list[_Blocks] | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    row_count, head_count, token_count, width = query.shape
    scale = options.get("scaling") or width**-0.5
    if tree_blocks is None and token_count == 1:  # avoids copying a key head per query head
        grouped = query.reshape(row_count, key.shape[1], -1, width)
        output = scaled_dot_product_attention(grouped, key, value, mask, scale=scale)
        return output.reshape(row_count, 1, head_count, -1), None
    if tree_blocks is None:
        return AttentionInterface()["sdpa"](module, query, key, value, mask, **options)

    query, key, value = (tensor[0].to(tree_blocks[0].bias.dtype) for tensor in (query, key, value))
    key, value, outputs = key.contiguous(), value.contiguous(), []
    sizes = [blocks.bias.shape[:2].numel() for blocks in tree_blocks]
    for blocks, queries in zip(tree_blocks, (query * scale).split(sizes, 1), strict=True):
        checkpointed = partial(checkpoint, blocks.compute_attention, use_reentrant=False)
        compute = checkpointed if blocks.recompute else blocks.compute_attention
        outputs.append(compute(queries, key, value))
    return (torch.cat(outputs) if len(outputs) > 1 else outputs[0])[None], None

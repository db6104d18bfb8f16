"""The attention mask of a prefix tree that is laid out depth first in one row.

Key j is visible to the queries from j up to, but excluding, `subtree_ends[j]`. Virtual tokens
have negative indices and are visible to every query.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gametape.tokens.layout import Batch

Indices = NDArray[np.int32]


def get_key_ranges(batch: Batch, virtual_token_count: int) -> tuple[Indices, Indices]:
    """Return the index and the subtree end of every key."""
    assert batch.ends is not None
    length = len(batch.ends)
    keys = np.arange(-virtual_token_count, length, dtype=np.int32)
    virtual_ends = np.full(virtual_token_count, length)
    return keys, np.concatenate([virtual_ends, batch.ends.numpy()], dtype=np.int32)


def build_attention_bias(
    queries: Indices, keys: Indices, subtree_ends: Indices, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return the additive mask, with shape [..., queries, keys]."""
    query = torch.tensor(queries[..., None], device=device)
    key, end = (torch.tensor(array[..., None, :], device=device) for array in (keys, subtree_ends))
    return ((query < key) | (query >= end)).to(dtype).mul_(torch.finfo(dtype).min)

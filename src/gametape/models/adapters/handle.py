"""References to adapters."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch

POLICY, CRITIC, REFERENCE = "policy", "critic", "reference"
"""The adapters that training uses. REFERENCE is the frozen clone of the logs."""


@dataclass(frozen=True)
class AdapterHandle:
    """One version of a named adapter. It becomes stale when the adapter is replaced."""

    name: str
    version: int
    residual_dtype: torch.dtype | None = None
    """The dtype of a causal model's residual stream. None keeps that of the embeddings."""


class AdapterSwitch(Protocol):
    """The part of `AdapterStore` that a model's hooks use."""

    active_handle: AdapterHandle | None

    def activate_adapter(self, handle: AdapterHandle) -> Any: ...

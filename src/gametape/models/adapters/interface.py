"""The interface of a tuning method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from gametape.errors import GametapeError
from gametape.models.settings import ModelSettings

ModelLoader = Callable[[Path | None], Any]
"""Loads the base model, or the fully tuned model in the given directory."""


class TuningMethod(ABC):
    """Named adapters of one kind. `AdapterStore` documents the methods.

    Switching between adapters must not change any parameter's `requires_grad`.
    """

    base_model: Any = None

    def __init__(self, settings: ModelSettings, load_model: ModelLoader) -> None:
        self.settings, self._load_model = settings, load_model

    @abstractmethod
    def __contains__(self, name: str) -> bool: ...

    @abstractmethod
    def create_adapter(self, name: str) -> None: ...

    @abstractmethod
    def load_adapter(self, name: str, directory: Path) -> None: ...

    @abstractmethod
    def save_adapter(self, name: str, directory: Path) -> None: ...

    @abstractmethod
    def activate_adapter(self, name: str) -> Any: ...

    @abstractmethod
    def get_weights(self, name: str) -> nn.Module: ...

    def get_scales(self, name: str) -> list[float]:
        """Return the factors that multiply the adapter's output and are not parameters."""
        return []

    def route_rows(self, names: Sequence[str]) -> AbstractContextManager[object]:
        raise GametapeError("model.tuning: only LoRA adapters can share a batch")

    def create_prefix_cache(self, name: str, row_count: int) -> Any:
        return None

    def get_prompt_embeddings(self, name: str) -> Tensor | None:
        return None

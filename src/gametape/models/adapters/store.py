"""The named adapters of one base model, accessed through versioned handles."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gametape.errors import GametapeError
from gametape.models.adapters.full_finetuning import FullFinetuning
from gametape.models.adapters.handle import CRITIC, AdapterHandle
from gametape.models.adapters.interface import TuningMethod
from gametape.models.adapters.lora import Lora
from gametape.models.adapters.virtual_tokens import PrefixTuning, PromptTuning
from gametape.models.loading.loader import BaseModelLoader

TUNING_METHODS: dict[str, Callable[..., TuningMethod]] = {
    "lora": Lora,
    "prefix": PrefixTuning,
    "prompt": PromptTuning,
    "full": FullFinetuning,
}
# Shared by all stores, so that no store accepts a handle of another.
_versions = count(1)


class AdapterStore:
    """Adapters are frozen until `unfreeze_adapter` is called.

    An adapter gets a new version when it is overwritten with different weights, and when a training
    method starts to change it. Using a handle of an earlier version raises `GametapeError`.
    """

    def __init__(self, loader: BaseModelLoader) -> None:
        self.active_handle: AdapterHandle | None = None
        self._handles: dict[str, AdapterHandle] = {}
        load_model = partial(loader.load_optimized_model, self)
        self._tuning = TUNING_METHODS[loader.settings.tuning](loader.settings, load_model)
        self.base_model = self._tuning.base_model
        """None under full fine-tuning, where adapters share no model."""

    def __contains__(self, name: str) -> bool:
        return name in self._handles

    def get_handle(self, name: str) -> AdapterHandle:
        """Return a handle of the current version."""
        if name not in self:
            raise GametapeError(f"there is no '{name}' adapter yet; train or load it first")
        return self._handles[name]

    def is_current(self, handle: AdapterHandle) -> bool:
        return self._handles.get(handle.name) == handle

    def create_adapter(self, name: str, seed: int) -> AdapterHandle:
        """Create an untrained adapter, replacing any of the same name."""
        torch.manual_seed(seed)
        return self._overwrite_adapter(name, partial(self._tuning.create_adapter, name))

    def copy_adapter(self, source_name: str, name: str) -> AdapterHandle:
        weights = self.get_weights(self.get_handle(source_name))

        def copy_weights() -> None:
            if name not in self:
                self._tuning.create_adapter(name)
            self._tuning.get_weights(name).load_state_dict(weights.state_dict())

        return self._overwrite_adapter(name, copy_weights)

    def load_adapter(self, name: str, directory: Path) -> AdapterHandle:
        return self._overwrite_adapter(name, partial(self._tuning.load_adapter, name, directory))

    def start_training(self, name: str) -> AdapterHandle:
        """Invalidate the adapter's handles, and return the one under which to train it."""
        return self._increment_version(self.get_handle(name).name)

    def save_adapter(self, handle: AdapterHandle, directory: Path) -> None:
        self._tuning.save_adapter(self._resolve_name(handle), directory)

    def get_weights(self, handle: AdapterHandle) -> nn.Module:
        """Return the adapter's parameters and dropout layers, as one module."""
        return self._tuning.get_weights(self._resolve_name(handle))

    def unfreeze_adapter(self, handle: AdapterHandle) -> nn.Module:
        return self.get_weights(handle).requires_grad_(True)

    def have_equal_weights(self, first: AdapterHandle, second: AdapterHandle) -> bool:
        parameters = (self.get_weights(handle).parameters() for handle in (first, second))
        return all(map(torch.equal, *parameters))

    def activate_adapter(self, handle: AdapterHandle) -> Any:
        """Return the `transformers` model, switched to the adapter."""
        model = self._tuning.activate_adapter(self._resolve_name(handle))
        self.active_handle = handle
        return model

    def route_rows(self, handles: Sequence[AdapterHandle]) -> AbstractContextManager[object]:
        """Within the context, row i of a batch runs under `handles[i]`, not the active adapter."""
        if len({self._resolve_name(handle) for handle in set(handles)}) == 1:
            return nullcontext()
        return self._tuning.route_rows([handle.name for handle in handles])

    def create_prefix_cache(self, handle: AdapterHandle, row_count: int) -> Any:
        """Return the decoder's KV cache for the adapter's virtual tokens, if it has any."""
        return self._tuning.create_prefix_cache(self._resolve_name(handle), row_count)

    def get_prompt_embeddings(self, handle: AdapterHandle) -> Tensor | None:
        """Return the embeddings that precede an encoder's input, if there are any."""
        return self._tuning.get_prompt_embeddings(self._resolve_name(handle))

    def _resolve_name(self, handle: AdapterHandle) -> str:
        if not self.is_current(handle):
            raise GametapeError(
                f"this object refers to a '{handle.name}' adapter that has since been overwritten "
                "or trained further, or that belongs to another backbone. Use or export each "
                "result before training or loading the next, or create the object again"
            )
        return handle.name

    def _overwrite_adapter(self, name: str, write_weights: Callable[[], None]) -> AdapterHandle:
        """Reloading identical weights keeps the version, so variants of one export can coexist."""
        previous_digest = self._hash_weights(name) if name in self else None
        try:
            write_weights()
        except BaseException:
            # A failed load can leave the adapter reinitialised or deleted.
            if name not in self._tuning or self._hash_weights(name) != previous_digest:
                self._handles.pop(name, None)
            raise
        if previous_digest and self._hash_weights(name) == previous_digest:
            return self._handles[name]
        return self._increment_version(name)

    def _increment_version(self, name: str) -> AdapterHandle:
        # Value heads read small differences, and an fp32 residual stream halves bf16's noise.
        residual_dtype = torch.float32 if name == CRITIC else None
        self._handles[name] = AdapterHandle(name, next(_versions), residual_dtype)
        return self._handles[name]

    def _hash_weights(self, name: str) -> bytes:
        digest = hashlib.sha256(repr(self._tuning.get_scales(name)).encode())
        for parameter in self._tuning.get_weights(name).parameters():
            digest.update(parameter.detach().flatten().view(torch.uint8).cpu().numpy().data)
        return digest.digest()

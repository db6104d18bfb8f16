"""Loads, quantises and optimises the base model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import bitsandbytes
import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import BitsAndBytesConfig, GradientCheckpointingLayer
from transformers.utils import logging

from gametape.atomic_write import write_atomically
from gametape.backends.protocol import ComputeBackend, OptimizationSettings
from gametape.errors import GametapeError, translate_out_of_memory
from gametape.models.adapters.handle import AdapterSwitch
from gametape.models.loading.architectures import get_model_class
from gametape.models.loading.hub import create_load_error
from gametape.models.settings import ModelSettings

# The fraction of device memory that one extra copy of the weights may take. With this value, an
# 8B model stays in 4 bits on a 48 GB card.
MAX_WEIGHT_COPY_FRACTION = 0.2


@dataclass(frozen=True)
class BaseModelLoader:
    settings: ModelSettings
    config: Any
    backend: ComputeBackend
    prefix_trees: bool = False

    def load_optimized_model(self, switch: AdapterSwitch, directory: Path | None = None) -> Any:
        """Load a model that runs the adapter that is active in `switch`."""
        with translate_out_of_memory(
            "set model.quantization to nf4, or choose a smaller model.name"
        ):
            model = self.load_model(directory)
        frozen = self.settings.tuning != "full"
        copy_weights = frozen and self.can_copy_weights(model)
        self.backend.optimize_model(
            model, OptimizationSettings(frozen, copy_weights, self.prefix_trees)
        )
        if self.settings.activation_checkpointing:
            _enable_activation_checkpointing(model, switch)
        if not self.config.is_encoder_decoder:
            model.get_input_embeddings().register_forward_hook(partial(_cast_residual, switch))
        return model

    def load_model(self, directory: Path | None = None) -> Any:
        """Load the frozen base model, or the fully tuned copy of it in `directory`."""
        if self.settings.config is not None and directory is None:
            model = get_model_class(self.config).from_config(self.config)
            return model.to(self.backend.device).requires_grad_(False).eval()

        # Small updates would be lost to rounding in bf16 weights.
        precision = "fp32" if self.settings.tuning == "full" else self.settings.precision
        dtype = self.backend.select_dtype(precision)
        if self.settings.quantization == "nf4":
            model = self._load_quantized(dtype)
        else:
            model = self._load_pretrained(directory or self.settings.name, dtype)
        for layer in model.modules():
            if isinstance(layer, bitsandbytes.nn.Linear4bit):
                # Otherwise a forward pass in eval mode repacks the weights and breaks gradients.
                layer.support_avx512bf16_for_cpu = False
            elif isinstance(layer, nn.LayerNorm):
                layer.float()  # bf16 weights cannot normalise an fp32 residual stream
        return model.requires_grad_(False).eval()

    def can_copy_weights(self, model: Any) -> bool:
        """Return whether there is spare memory for an unquantised copy of the weights."""
        if self.settings.activation_checkpointing:  # implies that memory is scarce
            return False
        size = model.num_parameters() * model.dtype.itemsize
        return size <= MAX_WEIGHT_COPY_FRACTION * self.backend.get_total_memory()

    def _load_quantized(self, dtype: torch.dtype) -> Any:
        name, revision = self.settings.name, self.settings.revision
        # A local model has no revision, and can change.
        cache = name and revision and self.backend.get_nf4_cache_directory(name, revision, dtype)
        if cache and cache.is_dir():
            return self._load_pretrained(cache, dtype)
        nf4 = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=dtype,
        )
        model = self._load_pretrained(name, dtype, quantization_config=nf4)
        if cache:
            with (
                suppress(OSError, SafetensorError),  # the cache is optional
                write_atomically(cache, overwrite=False) as temporary_path,
            ):
                model.save_pretrained(temporary_path)
        return model

    def _load_pretrained(
        self, source: Path | str | None, dtype: torch.dtype, **options: Any
    ) -> Any:
        # The default progress bar stays on the screen, however short the loading was.
        previous_hook = logging.set_tqdm_hook(
            lambda create_bar, args, kwargs: create_bar(
                *args, **kwargs | {"leave": False, "delay": 5}
            )
        )
        try:
            model, loading_info = get_model_class(self.config).from_pretrained(
                source,
                revision=self.settings.revision,
                dtype=dtype,
                device_map={"": self.backend.device},
                trust_remote_code=False,
                output_loading_info=True,
                **options,
            )
        except (OSError, ValueError) as error:
            raise create_load_error("model", source, "a language model", error) from error
        finally:
            logging.set_tqdm_hook(previous_hook)
        if missing_keys := sorted(loading_info["missing_keys"]):
            raise GametapeError(f"model: '{source}' has no weights for {missing_keys[0]}")
        return model


def _enable_activation_checkpointing(model: Any, switch: AdapterSwitch) -> None:
    """Recompute each layer in the backward pass, under the adapter of its forward pass.

    The implementation in `transformers` needs the base model's dropout to be on, and uses the
    adapter that is active during the backward pass.
    """

    def run_checkpointed(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        handle = switch.active_handle
        if handle is None or not torch.is_grad_enabled():
            return forward(*args, **kwargs)

        def run_layer(*args: Any) -> Any:
            switch.activate_adapter(handle)
            return forward(*args, **kwargs)

        return checkpoint(run_layer, *args, use_reentrant=False)

    layers = [layer for layer in model.modules() if isinstance(layer, GradientCheckpointingLayer)]
    if not layers:
        raise GametapeError(
            f"model.activation_checkpointing: {model.config.model_type} does not support it"
        )
    for layer in layers:
        layer.forward = partial(run_checkpointed, layer.forward)


def _cast_residual(
    switch: AdapterSwitch, _layer: nn.Module, _inputs: Any, output: Tensor
) -> Tensor:
    dtype = switch.active_handle and switch.active_handle.residual_dtype
    return output.to(dtype) if dtype else output

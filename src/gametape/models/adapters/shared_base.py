"""The base class of tuning methods whose PEFT adapters share one frozen base model."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from gametape.errors import GametapeError
from gametape.jsonfile import write_json
from gametape.models.adapters.interface import ModelLoader, TuningMethod
from gametape.models.loading.hub import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from gametape.models.settings import ModelSettings


class PeftTuning(TuningMethod):
    def __init__(self, settings: ModelSettings, load_model: ModelLoader) -> None:
        super().__init__(settings, load_model)
        self.base_model = load_model(None)
        encoder_decoder = self.base_model.config.is_encoder_decoder
        self._task_type = "SEQ_2_SEQ_LM" if encoder_decoder else "CAUSAL_LM"
        self._peft_model: Any = None

    def __contains__(self, name: str) -> bool:
        return self._peft_model is not None and name in self._peft_model.peft_config

    def create_adapter(self, name: str) -> None:
        self._attach_adapter(name, self._create_config())

    def load_adapter(self, name: str, directory: Path) -> None:
        if not (directory / ADAPTER_WEIGHTS).is_file():
            raise GametapeError(
                f"{directory} is not an adapter directory; it has no {ADAPTER_WEIGHTS}"
            )
        config = peft.PeftConfig.from_pretrained(directory)
        weights = load_file(directory / ADAPTER_WEIGHTS)
        if config.peft_type != self._create_config().peft_type:
            raise GametapeError(
                f"{directory}: not a {self.settings.tuning} adapter; "
                "model.tuning must be the method that it was trained with"
            )
        self._attach_adapter(name, config)
        # PEFT would only warn, and leave missing tensors at their initial values.
        if _get_shapes(weights) != _get_shapes(self._get_state_dict(name)) or (
            getattr(config, "num_virtual_tokens", 0) != self.settings.virtual_token_count
        ):
            raise GametapeError(
                f"{directory}: the adapter's tensor names or shapes do not match the model; load "
                f"it with the settings of its training run (model.name is '{self.settings.name}')"
            )
        peft.set_peft_model_state_dict(self._peft_model, weights, adapter_name=name)

    def save_adapter(self, name: str, directory: Path) -> None:
        """Write directly into `directory`, where `save_pretrained` would add a subdirectory."""
        config = self._peft_model.peft_config[name].to_dict() | {
            "base_model_name_or_path": self.settings.name,
            "revision": self.settings.revision,
            "inference_mode": True,
        }
        config = {key: sorted(v) if isinstance(v, set) else v for key, v in config.items()}
        write_json(directory / ADAPTER_CONFIG, config)
        save_file(
            self._get_state_dict(name), directory / ADAPTER_WEIGHTS, metadata={"format": "pt"}
        )

    @abstractmethod
    def _create_config(self) -> Any: ...

    def _attach_adapter(self, name: str, config: Any) -> None:
        config.base_model_name_or_path, config.inference_mode = self.base_model.name_or_path, False
        # PEFT resets `requires_grad` on the other adapters, which may be in training.
        unfrozen_parameters = [
            parameter
            for other_name in getattr(self._peft_model, "peft_config", ())
            if other_name != name
            for parameter in self.get_weights(other_name).parameters()
            if parameter.requires_grad
        ]
        if self._peft_model is None:
            self._peft_model = peft.get_peft_model(self.base_model, config, adapter_name=name)
        else:
            self._peft_model.peft_config.pop(name, None)
            self._peft_model.add_adapter(name, config)
        self._peft_model.requires_grad_(False).eval()
        for parameter in unfrozen_parameters:
            parameter.requires_grad_(True)

    def _get_state_dict(self, name: str) -> dict[str, Tensor]:
        return peft.get_peft_model_state_dict(
            self._peft_model, adapter_name=name, save_embedding_layers=False
        )


def _get_shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}

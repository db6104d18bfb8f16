"""Full fine-tuning, in which each adapter is a separate copy of the model."""

from pathlib import Path
from typing import Any

from torch import nn

from gametape.errors import GametapeError
from gametape.models.adapters.interface import ModelLoader, TuningMethod
from gametape.models.adapters.weights import Weights
from gametape.models.settings import ModelSettings


class FullFinetuning(TuningMethod):
    def __init__(self, settings: ModelSettings, load_model: ModelLoader) -> None:
        super().__init__(settings, load_model)
        self._models: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._models

    def create_adapter(self, name: str) -> None:
        self._models[name] = self._load_model(None)

    def load_adapter(self, name: str, directory: Path) -> None:
        if not (directory / "config.json").is_file():
            raise GametapeError(
                f"{directory} has no config.json, which model.tuning 'full' requires"
            )
        self._models.pop(name, None)
        self._models[name] = self._load_model(directory)

    def save_adapter(self, name: str, directory: Path) -> None:
        self._models[name].save_pretrained(directory)

    def activate_adapter(self, name: str) -> Any:
        return self._models[name]

    def get_weights(self, name: str) -> nn.Module:
        return Weights(self._models[name], uses_muon=self.settings.uses_muon)

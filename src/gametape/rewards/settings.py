"""The components that a reward is made of, and the options of the built-in ones."""

import re
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    ValidationError,
    field_validator,
    model_validator,
)

from gametape.chat_client import EndpointOptions
from gametape.settings import UNKNOWN_KEY, Settings, select_primary_error

Per = Literal["episode", "turn"]


class FieldOptions(Settings):
    name: str
    per: Per = "episode"
    values: dict[str | int | float | bool, float | None] = {}


class PatternOptions(Settings):
    regex: str
    role: Literal["assistant", "user", "tool"] = "assistant"
    count: bool = False

    @field_validator("regex")
    @classmethod
    def _check_regex(cls, regex: str) -> str:
        try:
            re.compile(regex)
        except re.error as error:
            raise ValueError(str(error)) from error
        return regex


class LengthOptions(Settings):
    unit: Literal["characters", "words"] = "characters"
    free: NonNegativeInt = 0


class TurnCostOptions(Settings):
    cost: float = 1.0


class ModelOptions(Settings):
    model: str
    revision: str | None = None


class ClassifierOptions(ModelOptions):
    label: str | None = None
    per: Per = "episode"
    reads: Literal["replies", "conversation"] | None = None


class LearnedOptions(ModelOptions):
    model: str = "sentence-transformers/all-MiniLM-L6-v2"
    field: FieldOptions | None = None


class JudgeOptions(ModelOptions):
    rubric: str = Field(min_length=1)
    per: Per = "episode"
    lowest: int = 1
    highest: int = 5

    @model_validator(mode="after")
    def _check_score_range(self) -> Self:
        if not 0 < self.highest - self.lowest <= 100:
            raise ValueError("highest must be above lowest, by at most 100")
        return self


class LocalJudgeOptions(JudgeOptions):
    quantization: Literal["nf4", "none"] = "none"


class RemoteJudgeOptions(EndpointOptions, JudgeOptions):
    pass


# Referenced by name, because some sources import torch.
BUILT_IN: dict[str, tuple[str, type[Settings]]] = {
    "logged": ("gametape.rewards.rules:score_logged", Settings),
    "field": ("gametape.rewards.rules:score_field", FieldOptions),
    "pattern": ("gametape.rewards.rules:score_pattern", PatternOptions),
    "length": ("gametape.rewards.rules:score_length", LengthOptions),
    "turn_cost": ("gametape.rewards.rules:score_turn_cost", TurnCostOptions),
    "valid_json": ("gametape.rewards.rules:score_valid_json", Settings),
    "classifier": ("gametape.reward_models.classifier:Classifier", ClassifierOptions),
    "learned": ("gametape.reward_models.learned:Learned", LearnedOptions),
    "judge": ("gametape.reward_models.local_judge:LocalJudge", LocalJudgeOptions),
    "remote_judge": ("gametape.rewards.remote_judge:RemoteJudge", RemoteJudgeOptions),
}


class Component(Settings):
    source: str
    weight: float = 1.0
    clip: tuple[float, float] | None = None
    cache: bool = False
    options: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.source not in BUILT_IN and not re.fullmatch(r"[\w.]+:[\w.]+", self.source):
            raise ValueError(f"source must be module:attribute, or one of {', '.join(BUILT_IN)}")
        if self.clip and self.clip[0] >= self.clip[1]:
            raise ValueError("clip must be [lowest, highest]")
        try:
            _ = self.built_in
        except ValidationError as error:
            details = select_primary_error(error)
            key = ".".join(map(str, ["options", *details["loc"]]))
            message = "unknown option" if details["type"] == UNKNOWN_KEY else details["msg"]
            raise ValueError(f"{key}: {message}") from None
        return self

    @property
    def built_in(self) -> Settings | None:
        """The validated options of a built-in source, or None for a user's function."""
        return BUILT_IN[self.source][1](**self.options) if self.source in BUILT_IN else None

    @property
    def reference(self) -> str:
        """The source as `module:attribute`."""
        return BUILT_IN[self.source][0] if self.source in BUILT_IN else self.source

    @property
    def field(self) -> str | None:
        """The log field that the component reads, if any."""
        options = self.built_in
        options = options.field if isinstance(options, LearnedOptions) else options
        return options.name if isinstance(options, FieldOptions) else None


class RewardSettings(Settings):
    gamma: float = Field(default=1.0, gt=0, le=1)
    clip_outliers: bool = True
    components: dict[str, Component] = {"outcome": Component(source="logged")}

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not self.components:
            raise ValueError("components is empty")
        return self

    @property
    def fields(self) -> list[str]:
        return sorted(
            {component.field for component in self.components.values() if component.field}
        )

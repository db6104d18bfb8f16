"""Where episodes come from, how they are read, and how they are split."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from gametape.logs.records import NAMES
from gametape.settings import Settings


class DataSettings(Settings):
    path: str | None = Field(default=None, min_length=1)
    outcomes: str | None = Field(default=None, min_length=1)
    fields: dict[str, str | None] = {}
    roles: dict[str | int, Literal["system", "user", "assistant", "tool"] | None] = {}
    reward_per: Literal["episode", "turn"] | None = None
    redact: bool = True
    max_episodes: PositiveInt | None = None
    validation_share: float = Field(default=0.1, ge=0)
    test_share: float = Field(default=0.1, ge=0)

    @property
    def source(self) -> str:
        """The name of the logs in error messages."""
        return self.path or "the simulator's logs"

    @field_validator("fields")
    @classmethod
    def _check_field_names(cls, fields: dict[str, str | None]) -> dict[str, str | None]:
        if unknown := sorted(fields.keys() - NAMES):
            raise ValueError(f"'{unknown[0]}' is not one of {', '.join(NAMES)}")
        return fields

    @model_validator(mode="after")
    def _check_split_sizes(self) -> Self:
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share + test_share must be less than 1")
        return self

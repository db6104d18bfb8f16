"""The `env` settings, which select the simulator."""

from typing import Any, Self

from pydantic import NonNegativeInt, PositiveInt, field_validator, model_validator

from gametape.envs.seeds import ROLLOUT_SEEDS
from gametape.settings import Settings

BUILT_IN = {
    "gatekeeper": "gametape.envs.gatekeeper:Gatekeeper",
    "helpdesk": "gametape.envs.helpdesk:Helpdesk",
    "kuhn": "gametape.envs.openspiel:Kuhn",
    "openspiel": "gametape.envs.openspiel:OpenSpiel",
    "randomwalks": "gametape.envs.randomwalks:RandomWalks",
    "wordle": "gametape.envs.wordle:Wordle",
}


class EnvSettings(Settings):
    name: str | None = "helpdesk"
    options: dict[str, Any] = {}
    logged_episodes: PositiveInt = 4000
    log_seed: NonNegativeInt = 2

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str | None) -> str | None:
        if name is not None and name not in BUILT_IN and ":" not in name:
            raise ValueError(f"use {', '.join(BUILT_IN)}, module:attribute or null")
        return name

    @model_validator(mode="after")
    def _validate_seed_range(self) -> Self:
        if (self.log_seed + 1) * self.logged_episodes > ROLLOUT_SEEDS:
            raise ValueError(f"(log_seed + 1) * logged_episodes may be at most {ROLLOUT_SEEDS:,}")
        return self

    @property
    def reference(self) -> str | None:
        """The environment's class, as `module:attribute`."""
        return self.name and BUILT_IN.get(self.name, self.name)

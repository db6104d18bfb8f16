"""The settings of a self-play league."""

from typing import Literal

from pydantic import Field

from gametape.settings import Settings
from gametape.training.settings import FitSettings

MixtureMethod = Literal["equilibrium", "uniform", "latest"]


class LeagueSettings(Settings):
    generations: int = Field(default=12, ge=2, le=100)
    method: Literal["archer", "ilql"] = "archer"
    draw: MixtureMethod = "equilibrium"
    opponents: dict[str, list[str]] = {}
    rollouts: int = Field(default=4000, ge=20, le=200_000)
    exploration: float = Field(default=0.5, gt=0, le=1)
    payoff_games: int = Field(default=500, ge=1, le=100_000)
    most_invalid: float = Field(default=0.2, gt=0, le=1)
    distil_games: int = Field(default=8000, ge=20, le=200_000)
    distil: FitSettings = FitSettings(epochs=2, batch_size=64, learning_rate=1e-3, min_steps=100)

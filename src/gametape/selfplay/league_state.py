"""The stored state of a league: its pools, payoff table and metrics per generation."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel

from gametape.arrays import Floats
from gametape.formats import FORMAT_VERSIONS, check_format_version
from gametape.jsonfile import read_json, write_json

LEAGUE_FILE = "league.json"


class LeagueState(BaseModel):
    format: int = FORMAT_VERSIONS["league"]
    roles: list[str]
    pools: list[list[str]]
    """Each seat's members, oldest first."""
    payoffs: list[list[list[float]]] = []
    """Mean returns, indexed by [member of the first pool][member of the second][seat]."""
    shares: list[list[float]] = []
    """For each seat, the probability with which each member is sampled."""
    generations: list[dict[str, float]] = []

    @property
    def payoff_matrix(self) -> Floats:
        """`payoffs` as an array whose first axis is the seat."""
        return np.reshape(self.payoffs, (len(self.payoffs), -1, 2)).transpose(2, 0, 1)

    def get_curve(self, metric_name: str) -> list[tuple[int, float]]:
        """Return (generation, value) for each generation that has the metric."""
        return [
            (generation, metrics[metric_name])
            for generation, metrics in enumerate(self.generations)
            if metric_name in metrics
        ]

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for metrics in self.generations for name in metrics))

    def save(self, directory: Path) -> None:
        write_json(directory / LEAGUE_FILE, self.model_dump())

    @classmethod
    def load(cls, directory: Path) -> Self:
        fields = read_json(directory / LEAGUE_FILE)
        check_format_version(directory / LEAGUE_FILE, "league", fields.get("format"))
        return cls.model_validate(fields)

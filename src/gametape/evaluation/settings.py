"""How many episodes each measurement plays, and on which seeds."""

from pydantic import Field

from gametape.chat_client import EndpointOptions
from gametape.envs.seeds import GATE_SEEDS, TEST_SEEDS, VALIDATION_SEEDS
from gametape.settings import Settings


class RemoteUserSettings(EndpointOptions):
    persona: str = Field(min_length=1)


class EvaluationSettings(Settings):
    episodes: int = Field(default=1000, ge=2, le=1_000_000)
    tuning_episodes: int = Field(default=500, ge=1, le=1_000_000)
    offline_turns: int = Field(default=2000, ge=100, le=10_000)
    simulated_episodes: int = Field(default=200, ge=2, le=2000)
    track_report: bool = False

    @property
    def validation_seeds(self) -> range:
        return range(VALIDATION_SEEDS, VALIDATION_SEEDS + self.episodes)

    @property
    def test_seeds(self) -> range:
        return range(TEST_SEEDS, TEST_SEEDS + self.episodes)

    def get_gate_seeds(self, attempt: int) -> range:
        """Each attempt gets new seeds, so that repeated attempts cannot overfit one set."""
        start = GATE_SEEDS + attempt * self.episodes
        return range(start, start + self.episodes)

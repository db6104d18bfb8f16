"""The simulator that training uses for hyperparameter selection and online rollouts."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean

from gametape import distributed
from gametape.envs.arena import Arena
from gametape.envs.seeds import VALIDATION_SEEDS
from gametape.models.backbone import Backbone
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.policy import ModelPolicy
from gametape.models.settings import DecodingSettings
from gametape.models.values.guidance import Guide


@dataclass(frozen=True)
class Simulator:
    arena: Arena
    decoding: DecodingSettings = DecodingSettings()
    episodes: int = 500

    def measure_validation_return(
        self, backbone: Backbone, longest_reply: int, guide: Guide | None = None
    ) -> float:
        """Return the mean return of the policy adapter, or of `guide`, on the validation seeds.

        Decoding is the same as in the export.
        """
        config = create_generation_config(backbone, self.decoding, longest_reply)
        seeds = range(VALIDATION_SEEDS, VALIDATION_SEEDS + self.episodes)
        policy = ModelPolicy(backbone, config, guide=guide, seed=distributed.get_rank())
        return fmean(distributed.map_across_ranks(partial(self.arena.returns, policy), seeds))

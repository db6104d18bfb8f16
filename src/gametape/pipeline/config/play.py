"""The settings that a training stage needs to use the simulator.

`dvc.yaml` cannot declare a parameter conditionally. These settings therefore reach a stage through
its fingerprint, and changing them does not rerun a method that does not use the simulator.
"""

from gametape.envs.settings import EnvSettings
from gametape.models.settings import DecodingSettings
from gametape.rewards.settings import RewardSettings
from gametape.settings import Settings


class PlaySettings(Settings):
    env: EnvSettings
    rewards: RewardSettings
    decoding: DecodingSettings
    episodes: int

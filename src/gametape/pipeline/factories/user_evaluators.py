"""Builds an evaluator for each simulated user, from the outputs of the `user` stages."""

from collections.abc import Callable, Sequence
from functools import partial

from gametape.episode import Episode, Policy
from gametape.evaluation.settings import RemoteUserSettings
from gametape.evaluation.user_rollouts import SimulatedUserEvaluator
from gametape.evaluation.user_simulator import RemoteUser
from gametape.export.manifest import ADAPTER, Manifest
from gametape.jsonfile import read_json
from gametape.models.backbone import Backbone
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.policy import ModelPolicy
from gametape.models.settings import DecodingSettings
from gametape.pipeline import paths
from gametape.pipeline.config.encoding import decode_settings
from gametape.pipeline.factories.labeller import create_labeller
from gametape.pipeline.runtime.stage_context import StageContext
from gametape.rewards.settings import RewardSettings

USER_ADAPTER = "user"


def create_user_evaluators(
    stage: StageContext, backbone: Backbone, episodes: Sequence[Episode]
) -> dict[str, SimulatedUserEvaluator]:
    labeller = create_labeller(stage, stage.read_section("rewards", RewardSettings))
    seed = stage.read_section("seed", int)
    return {
        kind: SimulatedUserEvaluator(_load_user_factory(kind, backbone, seed), episodes, labeller)
        for kind in stage.read_section("simulated_users", list[str])
    }


def _load_user_factory(kind: str, backbone: Backbone, seed: int) -> Callable[[], Policy]:
    directory = paths.TRAIN / f"user_{kind}" / paths.MODEL
    if kind == "endpoint":
        settings = decode_settings(read_json(directory / paths.ENDPOINT))
        return partial(RemoteUser, RemoteUserSettings(**settings))
    adapter = backbone.adapters.load_adapter(USER_ADAPTER, directory / ADAPTER)
    decoding = DecodingSettings(temperature=1.0)
    config = create_generation_config(backbone, decoding, Manifest.load(directory).longest_reply)
    return partial(ModelPolicy, backbone, config, adapter=adapter, seed=seed)

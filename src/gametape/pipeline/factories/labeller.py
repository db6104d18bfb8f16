"""Builds the project's reward labeller, with its label cache and fitted reward models."""

from pathlib import Path

from gametape.pipeline import paths
from gametape.pipeline.runtime.stage_context import StageContext
from gametape.rewards.labelling import Labeller
from gametape.rewards.settings import RewardSettings
from gametape.tracking.store import get_persistent_directory


def create_labeller(stage: StageContext, settings: RewardSettings) -> Labeller:
    return Labeller(
        settings,
        cache=get_persistent_directory(Path.cwd()) / paths.LABELS,
        learned=paths.REWARDS / paths.FITTED,
        versions=stage.load_fingerprint().get("components"),
    )

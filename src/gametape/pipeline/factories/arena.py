"""Builds the project's simulator, with its reward components."""

from gametape.envs.arena import Arena
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.pipeline.factories.labeller import create_labeller
from gametape.pipeline.runtime.stage_context import StageContext
from gametape.rewards.settings import RewardSettings


def create_arena(stage: StageContext) -> Arena | None:
    """Return None if `env.name` is null."""
    env = stage.read_section("env", EnvSettings)
    rewards = stage.read_section("rewards", RewardSettings)
    return Arena(Task(env), create_labeller(stage, rewards)) if env.name else None

"""The Python API, in one place. See docs/api.md."""

from gametape.envs.arena import Arena
from gametape.envs.env import Env, Script, Step
from gametape.envs.game import Game, Move
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.episode import Conversation, Episode, Policy
from gametape.errors import GametapeError
from gametape.export.job_export import export_policy
from gametape.logs.reading import Logs
from gametape.logs.settings import DataSettings
from gametape.methods.archer import train_archer
from gametape.methods.critic import train_critic
from gametape.methods.ilql import train_ilql, train_mc
from gametape.methods.job import Job
from gametape.methods.settings import (
    ArcherSettings,
    CriticSettings,
    FilteredSftSettings,
    IlqlSettings,
    McSettings,
    SftSettings,
)
from gametape.methods.sft import train_filtered_sft, train_sft
from gametape.methods.simulator import Simulator
from gametape.models.actor import Actor
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.models.generation.best_of_n import BestOfN
from gametape.models.settings import DecodingSettings, ModelSettings
from gametape.release.loading import Export
from gametape.rewards.labelling import Labeller
from gametape.rewards.settings import RewardSettings
from gametape.selfplay.league import train_league
from gametape.selfplay.opponent import FrozenOpponent
from gametape.selfplay.response import Learner
from gametape.selfplay.settings import LeagueSettings
from gametape.training.checkpoints import Checkpoints
from gametape.training.settings import FitSettings

__all__ = [
    "Actor", "ArcherSettings", "Arena", "Backbone", "BestOfN", "Checkpoints", "Conversation",
    "Critic", "CriticSettings", "DataSettings", "DecodingSettings", "Env", "EnvSettings", "Episode",
    "Export", "FilteredSftSettings", "FitSettings", "FrozenOpponent", "Game", "GametapeError",
    "IlqlSettings", "Job", "Labeller", "LeagueSettings", "Learner", "Logs", "McSettings",
    "ModelSettings", "Move", "Policy", "RewardSettings", "Script", "SftSettings", "Simulator",
    "Step", "Task",
    "export_policy", "train_archer", "train_critic", "train_filtered_sft", "train_ilql",
    "train_league", "train_mc", "train_sft",
]  # fmt: skip

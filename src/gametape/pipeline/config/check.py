"""Checks that the settings refer to usable files and code, before any slow stage runs."""

from pathlib import Path

from gametape.envs.task import Task
from gametape.errors import GametapeError
from gametape.pipeline.config.schema import Params
from gametape.plugins import load_plugin
from gametape.rewards.labelling import Labeller
from gametape.tracking.store import get_persistent_directory


def check_params(params: Params) -> None:
    """Construct the environment, reward components and plugins that `params` names."""
    _check_experiment_paths(params)
    if params.env.name or not params.data.path:
        Task(params.env).create_env(0)
    if params.selfplay:
        (task := Task(params.env)).create_game(0)
        if unknown_roles := sorted(params.league.opponents.keys() - task.roles):
            roles = " and ".join(task.roles)
            raise GametapeError(
                f"league.opponents: the roles are {roles}, not '{unknown_roles[0]}'"
            )
    Labeller(params.rewards)
    if "archer" in params.methods and params.archer.embeddings:
        load_plugin(params.archer.embeddings, "archer.embeddings")


def _check_experiment_paths(params: Params) -> None:
    """Reject paths that exist in the project but not in the copy made by `dvc exp run --temp`."""
    for path in filter(None, (params.data.path, params.data.outcomes, params.model.name)):
        if (get_persistent_directory(Path.cwd()) / path).exists() and not Path(path).exists():
            raise GametapeError(
                f"{path}: this experiment runs in a copy of the project, which has only the files "
                f"that git or DVC tracks. Run `dvc add {path}` and `git add {path}.dvc` first"
            )

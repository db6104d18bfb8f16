"""The Python examples in the documentation of 0.1.0 run unchanged."""

import runpy
import shutil
import sys
from statistics import fmean

import pytest

from gametape import api
from tests.formats.released_project import SAMPLES

PROGRAMS = SAMPLES / "programs"


@pytest.fixture
def working_directory(tmp_path, model_directory, monkeypatch):
    """In it, the default model's name is the relative path of a tiny model."""
    shutil.copytree(model_directory(), tmp_path / api.ModelSettings().name)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def install_module(tmp_path, monkeypatch):
    def copy_module(name):
        shutil.copyfile(PROGRAMS / f"{name}.txt", tmp_path / f"{name}.py")
        monkeypatch.syspath_prepend(tmp_path)

    yield copy_module
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.mark.slow
def test_train_export_and_reload_program_runs(working_directory):
    variables = runpy.run_path(str(PROGRAMS / "train_export_reload.txt"))
    assert api.Export("exports/ilql").manifest.method == "ilql"
    assert len(api.Arena(variables["task"]).returns(variables["policy"], seeds=range(3))) == 3


def test_actor_and_critic_program_runs(working_directory):
    variables = runpy.run_path(str(PROGRAMS / "actor_and_critic.txt"))
    arguments = variables["conversations"], variables["replies"]
    assert variables["actor"].score(*arguments).log_prob.isfinite().all()
    assert variables["critic"].score(*arguments).q.isfinite().all()


def test_simulator_example_generates_logs(install_module):
    install_module("my_env")
    logs = api.Task(api.EnvSettings(name="my_env:Guess", logged_episodes=200)).logs()
    assert 0.35 < fmean(episode.total_reward for episode in logs) < 0.65


def test_game_example_generates_logs(install_module):
    install_module("my_game")
    logs = api.Task(api.EnvSettings(name="my_game:Ultimatum", logged_episodes=200)).logs()
    assert {episode.total_reward for episode in logs} == {0, 1, 2, 3}

import json
from statistics import fmean

import pytest

from gametape.envs.env import Script
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.errors import GametapeError

GRAPH = {"goal": "a", "max_nodes": 6, "edges": {"b": "cd", "c": "b", "d": "ab", "e": "e"}}


def create_task(tmp_path, graph):
    (tmp_path / "graph.json").write_text(json.dumps(graph))
    return Task(EnvSettings(name="randomwalks", options={"graph": str(tmp_path / "graph.json")}))


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        ("d a", 1),
        ("dab", 1),
        ("cbda", 1 / 3),
        ("cbcbda", 0),
        ("a", 0),
        ("d", 0),
        ("x a", 0),
        ("", 0),
    ],
)
def test_reward_depends_on_walk_length_and_legality(tmp_path, reply, reward):
    [episode] = create_task(tmp_path, GRAPH).play(Script(lambda _: reply), [0])
    assert episode.rewards == [pytest.approx(reward)]


def test_seeds_cycle_through_start_nodes_that_reach_the_goal(tmp_path):
    task = create_task(tmp_path, GRAPH)
    episodes = task.play(task.create_env(0).optimal_policy(), range(6))
    assert [e.messages[0]["content"] for e in episodes] == list("bcdbcd")
    assert {episode.total_reward for episode in episodes} == {1}


def test_default_graph_logs_are_suboptimal():
    task = Task(EnvSettings(name="randomwalks", logged_episodes=500))
    assert 0.1 < fmean(episode.total_reward for episode in task.logs()) < 0.6


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [({"goal": "z"}, "no walk reaches"), ({"edges": []}, "edges: ")],
)
def test_invalid_graph_raises_descriptive_error(tmp_path, overrides, expected_message):
    with pytest.raises(GametapeError, match=f"env.options.graph: .*{expected_message}"):
        create_task(tmp_path, GRAPH | overrides).create_env(0)

"""Sample files in each stored format, as a release wrote them. They are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from gametape import api, formats
from gametape.logs.store import load_episodes
from gametape.metrics_recorder import MetricsRecorder
from gametape.selfplay.league_state import LeagueState
from gametape.training.phase import Phase

SAMPLES = Path(__file__).with_name("1")


def check_episodes():
    [episode] = load_episodes(Path("episodes"), "train")
    assert (episode.id, episode.group, episode.pair, episode.truncated) == ("é", "g", "p", True)
    assert episode.messages[1]["tool_calls"][0]["function"]["arguments"] == {"to": "left"}
    assert (episode.rewards, episode.components) == ([0.5], {"judge": [1.0]})
    assert (episode.model_labelled, episode.fields) == (["judge"], {"stars": [None, 4]})
    assert episode.tools == [{"type": "function", "function": {"name": "go"}}]
    assert [episode.rewards for episode in load_episodes(Path("episodes"), "test")] == [None]


def check_checkpoint():
    weights, part = torch.nn.Linear(2, 1, bias=False), torch.nn.Linear(1, 1)
    recorder = MetricsRecorder()
    phase = Phase("policy", weights, 0, recorder, api.Checkpoints(Path("checkpoints")))
    with phase.iterate_steps(4, "step", part=part) as steps:
        assert list(steps) == [3, 4]
    assert (weights.weight.tolist(), part.bias.tolist()) == ([[1, 2]], [3])
    assert [point.values for point in recorder.points] == [{"loss": 1.0}, {"loss": 0.5}]


def check_export():
    export, expected = api.Export("export"), json.loads(Path("replies.json").read_text())
    for variant, reply in expected.items():
        assert export.policy(variant).generate_tokens([[5, 6, 7]]) == [reply]
    assert expected["plain"] != expected["guided"]


def check_league():
    state = LeagueState.load(Path("league"))
    assert state.pools == [["scripted", "hider-0"], ["scripted"]]
    assert state.payoff_matrix.tolist() == [[[0.0], [0.5]], [[0.0], [-0.5]]]
    assert state.get_curve("gain") == [(0, 0.5)]


@pytest.mark.parametrize(
    ("format_name", "check_sample"),
    [
        ("episodes", check_episodes),
        ("checkpoint", check_checkpoint),
        ("export", check_export),
        ("league", check_league),
    ],
)
def test_sample_loads_and_version_mismatch_is_reported(
    format_name, check_sample, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    check_sample()
    monkeypatch.setitem(formats.FORMAT_VERSIONS, format_name, 0)
    with pytest.raises(api.GametapeError, match=f"{format_name} format 1, .*upgrade gametape"):
        check_sample()

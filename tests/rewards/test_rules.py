from dataclasses import replace

import pytest
from pydantic import ValidationError

from gametape.errors import GametapeError
from gametape.rewards.labelling import Labeller
from gametape.rewards.settings import RewardSettings
from tests.support import create_episode

FIELDS = {
    "status": [None, None, " Solved"],
    "stars": [None, None, "7"],
    "thumb": [True, None, None],
}
EPISODE = replace(
    create_episode("hi", "Sorry, so sorry", "Thanks!", '{"a": 1}', "no"), fields=FIELDS
)


def compute_rewards(source, logged_episode=EPISODE, **component):
    settings = RewardSettings(components={"custom": {"source": source, **component}})
    [labelled] = Labeller(settings)([logged_episode])
    assert not labelled.model_labelled
    return labelled.rewards


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        ("field", {"name": "stars"}, [0, 7]),
        ("field", {"name": "status", "values": {"solved": 2, "open": None}}, [0, 2]),
        ("field", {"name": "status", "values": {"solved": None}}, None),
        ("field", {"name": "stars", "values": {7: -1}}, [0, -1]),
        ("field", {"name": "thumb", "per": "turn"}, [1, 0]),
        ("field", {"name": "thumb"}, None),
        ("pattern", {"regex": "(?i)sorry"}, [1, 0]),
        ("pattern", {"regex": "(?i)sorry", "count": True}, [2, 0]),
        ("pattern", {"regex": "Thanks|hi", "role": "user"}, [1, 0]),
        ("length", {}, [15, 8]),
        ("length", {"unit": "words", "free": 2}, [1, 0]),
        ("turn_cost", {"cost": 0.1}, [-0.1, -0.1]),
        ("valid_json", {}, [0, 1]),
    ],
)
def test_a_rule_gives_the_expected_scores(source, options, expected):
    assert compute_rewards(source, options=options) == expected


def test_clipping_comes_before_the_weight_and_invents_no_reward():
    assert compute_rewards("field", options={"name": "stars"}, clip=[1, 5], weight=2) == [0, 10]


def test_a_tool_call_is_valid_json_if_its_arguments_are():
    calls = [[{"function": {"name": "f", "arguments": value}}] for value in ({}, "{oops")]
    messages = [{"role": "assistant", "content": "", "tool_calls": value} for value in calls]
    assert compute_rewards("valid_json", replace(EPISODE, messages=messages)) == [1, 0]


@pytest.mark.parametrize("values", [{}, {"open": 0}])
def test_a_value_without_a_number_is_not_read_as_zero(values):
    with pytest.raises(
        GametapeError, match=r"components\.custom: episode e: .*Solved.*options\.values"
    ):
        compute_rewards("field", options={"name": "status", "values": values})


REMOTE = {"model": "m", "rubric": "r", "url": "http://127.0.0.1"}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("lenght", {}, "one of logged, field"),
        ("length", {"units": "words"}, "options.units: unknown option"),
        ("pattern", {"regex": "("}, "options.regex: missing"),
        ("judge", {"model": "m", "rubric": "r", "highest": 0}, "above lowest"),
        ("remote_judge", REMOTE | {"url": "http://me:pw@127.0.0.1"}, "put the key in key_variable"),
        ("remote_judge", REMOTE | {"key_variable": "sk-1"}, "not the key itself"),
    ],
)
def test_a_wrong_option_is_refused_with_the_settings(source, options, message):
    with pytest.raises(ValidationError, match=message):
        compute_rewards(source, options=options)

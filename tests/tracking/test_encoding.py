"""User text as parameter, metric and tag names, on a real MLflow store."""

import ast
import random

import mlflow
import pytest
from mlflow.utils import validation

from gametape.metrics_recorder import MetricPoint
from gametape.tracking import encoding
from gametape.tracking.encoding import ORIGINAL_NAME_TAG_PREFIX, encode_metrics, encode_params
from gametape.tracking.tracker import Tracker

VALID_NAMES = ["a/b.c-d_e f", "né", "好评", "a..b", "a/.b", "x" * 250]
INVALID_NAMES = [
    *("👍", "👎", "❤️", "ok!", "ok?", "it's (good)", "50%", "a\nb", "a\0b", "\ud83d"),
    *("", ".", "..", "../a", "..a", "a/../b", "/a", "a/", "a//b", "./a"),
    *("x" * 251, "x" * 252, "👍" * 100, "x" * 9000),
]


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", "")  # MLflow sets it; this restores it afterwards
        patch.setenv("MLFLOW_TRUNCATE_LONG_VALUES", "false")  # so that a long value is an error
        yield Tracker(tmp_path_factory.mktemp("project"), "first", {})
        mlflow.set_tracking_uri(None)


def join_parts(values, name):
    parts = [values[name]]
    while part := values.get(f"{name}.part{len(parts) + 1}"):
        parts.append(part)
    return "".join(parts)


def get_original_keys(name, tags):
    tag_name = ORIGINAL_NAME_TAG_PREFIX + name.rpartition("-")[2]
    return ast.literal_eval(join_parts(tags, tag_name)) if tag_name in tags else [name]


@pytest.mark.parametrize("entity", ["params", "metrics", "tags"])
def test_every_name_is_logged_and_can_be_recovered(tracker, entity):
    expected = {name: index for index, name in enumerate(VALID_NAMES + INVALID_NAMES)}
    with tracker.start_run("stage", {}) as run:
        initial_tags = mlflow.get_run(run.id).data.tags
        getattr(run, f"log_{entity}")(expected)
    data = mlflow.get_run(run.id).data
    logged = {
        name: int(value)
        for name, value in getattr(data, entity).items()
        if name not in initial_tags and not name.startswith(ORIGINAL_NAME_TAG_PREFIX)
    }
    assert logged.keys() >= set(VALID_NAMES)
    actual = {get_original_keys(name, data.tags)[0]: value for name, value in logged.items()}
    assert actual == expected


def test_emoji_keys_of_a_reward_component_have_readable_names(tracker):
    with tracker.start_run("rewards", {}) as run:
        run.log_params({"rewards": {"values": {"👍": 1, "👎": 0}}})
    params = mlflow.get_run(run.id).data.params
    assert {name.rpartition("-")[0]: value for name, value in params.items()} == {
        "rewards.values.thumbs_up_sign": "1",
        "rewards.values.thumbs_down_sign": "0",
    }


def test_different_keys_with_the_same_flat_name_are_all_logged(tracker):
    with tracker.start_run("stage", {}) as run:
        run.log_params({1: "int", "1": "str", None: "null", "a.b": "flat", "a": {"b": "nested"}})
    data = mlflow.get_run(run.id).data
    assert {value: get_original_keys(name, data.tags) for name, value in data.params.items()} == {
        "int": ["1"],
        "str": ["1"],
        "null": ["None"],
        "flat": ["a.b"],
        "nested": ["a", "b"],
    }


def test_long_and_unstorable_values_are_logged_in_full(tracker):
    text = "".join(map(str, range(5000)))
    with tracker.start_run("stage", {"initial": text}) as run:
        run.log_params({"prompt": text, "escaped": "\ud83d\0"})
        run.log_tags({"reason": text})
    data = mlflow.get_run(run.id).data
    assert join_parts(data.params, "prompt") == text
    assert join_parts(data.tags, "initial") == join_parts(data.tags, "reason") == text
    assert data.params["escaped"] == r"\ud83d\x00"


def test_encoded_names_are_stable_across_steps_and_resumed_runs(tracker):
    for step in (1, 2):
        with tracker.start_run("stage", {"dvc.../logs (1).csv": "md5"}, attempt="resumed") as run:
            run.log_params({"👍": step})
            run.log_point(MetricPoint("role!", step, {"loss": 1 / step}))
    data = mlflow.get_run(run.id).data
    assert list(data.params.values()) == ["1"]
    [name] = data.metrics
    history = mlflow.MlflowClient().get_metric_history(run.id, name)
    assert [(metric.step, metric.value) for metric in history] == [(1, 1), (2, 0.5)]


def test_a_name_is_replaced_exactly_if_mlflow_rejects_it():
    rng = random.Random(0)
    for _ in range(5000):
        name = "".join(rng.choices("a..// :-é👍!\\\n", k=rng.randint(0, 6)))
        [encoded_name] = encode_metrics({name: 0.0}).values
        validation._validate_metric(encoded_name, 0.0, 0, 0)
        if encoded_name != name:
            with pytest.raises(mlflow.MlflowException):
                validation._validate_metric(name, 0.0, 0, 0)


def test_length_limits_match_mlflow():
    assert encoding.MAX_NAME_LENGTH == validation.MAX_ENTITY_KEY_LENGTH
    assert encoding.MAX_PARAM_VALUE_LENGTH == validation.MAX_PARAM_VAL_LENGTH
    assert encoding.MAX_TAG_VALUE_LENGTH == validation.MAX_TAG_VAL_LENGTH
    assert list(encode_params({"a": "x" * encoding.MAX_PARAM_VALUE_LENGTH}).values) == ["a"]

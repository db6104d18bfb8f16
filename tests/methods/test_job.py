"""`Job.of` either accepts its arguments and trains on them, or raises `GametapeError`."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from gametape import api
from gametape.api import GametapeError
from gametape.tokens.turns import COLUMNS
from tests.support import create_episode

EPISODES = [create_episode("red", "left", rewards=[1]), create_episode("red", "right", rewards=[5])]
ONE_STEP = api.FitSettings(epochs=1, batch_size=4, learning_rate=1e-3, max_steps=1)
NO_TURN_EPISODES = [
    create_episode("red", rewards=[]),
    create_episode("red"),
    create_episode("red", rewards=[], truncated=True),
    create_episode(rewards=[]),
]


@pytest.fixture(scope="module")
def backbone(make_backbone):
    return make_backbone()


def test_generators_give_the_same_job_as_lists(backbone):
    expected = api.Job.of(backbone, EPISODES, EPISODES[:1])
    actual = api.Job.of(backbone, iter(EPISODES), iter(EPISODES[:1]))
    assert actual.scale == expected.scale == 2
    for column in COLUMNS:
        np.testing.assert_array_equal(
            getattr(actual.turns, column), getattr(expected.turns, column)
        )


def test_outliers_are_clipped_in_both_splits_unless_disabled(backbone):
    outlier = create_episode("red", "go", rewards=[1e6], name="extreme")
    train = [*EPISODES * 25, outlier]
    with pytest.warns(UserWarning, match=r"2 outlier returns to \[1, 5\].*episode extreme"):
        job = api.Job.of(backbone, train, [outlier])
    assert job.turns.reward.max() == 5
    assert job.scale == pytest.approx(2, abs=0.01)
    assert api.Job.of(backbone, train, clip_outliers=False).turns.reward.max() == 1e6


@pytest.mark.parametrize("convert", [tuple, np.array, torch.tensor])
def test_rewards_can_be_a_tuple_or_an_array(backbone, convert):
    episodes = [replace(item, rewards=convert(item.rewards)) for item in EPISODES]
    assert api.Job.of(backbone, episodes).turns.reward.tolist() == [1, 5]


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(
            ({"rewards": rewards}, "`rewards` must be a list of finite numbers")
            for rewards in ([math.nan], [math.inf], [-math.inf], [10**400], [None], ["1"], 1.0)
        ),
        ({"rewards": []}, "`rewards` has 0 values for 1 assistant"),
        ({"rewards": [0, 5]}, "`rewards` has 2 values for 1 assistant"),
        ({"messages": [{"role": "user", "content": "red"}]}, "`rewards` has 1 values for 0"),
        *(
            ({"messages": messages}, "`messages` must be a list of dicts")
            for messages in (None, "red", ["red"], [{"content": "red"}])
        ),
    ],
)
def test_an_invalid_episode_is_reported_by_id(backbone, split, fields, message):
    splits = {"train": EPISODES, split: [*EPISODES, replace(EPISODES[0], id="bad", **fields)]}
    with pytest.raises(GametapeError, match=f"episode bad: {message}"):
        api.Job.of(backbone, **splits)


@pytest.mark.parametrize("split", ["train", "validation"])
@pytest.mark.parametrize(
    ("episodes", "message"),
    [
        (None, " must be an iterable of Episode, not NoneType"),
        (EPISODES[0], " must be an iterable of Episode, not Episode"),
        ("logs.jsonl", ": item 0 has type str"),
        ([*EPISODES, {"messages": []}], ": item 2 has type dict"),
    ],
)
def test_an_argument_that_does_not_hold_episodes_is_rejected(backbone, split, episodes, message):
    with pytest.raises(GametapeError, match=f"`{split}`{message}"):
        api.Job.of(backbone, **{"train": EPISODES, split: episodes})


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ([], "needs an episode with an assistant message"),
        (NO_TURN_EPISODES, "needs an episode with an assistant message"),
        ([create_episode("red", "left"), *NO_TURN_EPISODES], "has a reward"),
        ([EPISODES[0], *NO_TURN_EPISODES], "the return 1"),
        ([*EPISODES, create_episode("red", "go", rewards=[1e200])], "overflows"),
    ],
)
def test_training_episodes_without_a_learning_signal_are_rejected(backbone, train, message):
    with pytest.raises(GametapeError, match=message):
        api.Job.of(backbone, train, EPISODES)


@pytest.mark.parametrize("validation", [NO_TURN_EPISODES, [create_episode("red", "go")]])
def test_every_method_trains_despite_episodes_without_turns_or_rewards(backbone, validation):
    job = api.Job.of(backbone, [*NO_TURN_EPISODES, *EPISODES, *NO_TURN_EPISODES], validation)
    assert job.scale == 2
    assert job.turns.reward[~job.turns.held_out].tolist() == [1, 5]
    api.train_sft(job, api.SftSettings(fit=ONE_STEP))
    api.train_filtered_sft(job, api.FilteredSftSettings(fit=ONE_STEP))
    critic = api.train_critic(
        job, api.CriticSettings(text_encoder=None, heads=ONE_STEP, joint=ONE_STEP)
    )
    api.train_archer(job, critic, api.ArcherSettings(heads=ONE_STEP, actor=ONE_STEP))
    api.train_ilql(job, api.IlqlSettings(heads=ONE_STEP, distil=ONE_STEP))
    api.train_mc(job, api.McSettings(heads=ONE_STEP, distil=ONE_STEP))
    assert job.journal.metrics["heads/episode_share"] == 1


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("gamma", value) for value in (0, -0.5, 1.01, math.nan, math.inf, None, "0.9")),
        *(("seed", value) for value in (-1, 2**64, 0.5, None)),
    ],
)
def test_gamma_and_seed_out_of_range_are_rejected(backbone, name, value):
    with pytest.raises(GametapeError, match=f"`{name}` must be .*, not {value!r}"):
        api.Job.of(backbone, EPISODES, **{name: value})

"""Records that each hold a complete conversation."""

import pytest

from gametape.errors import GametapeError
from gametape.logs.summary import Summary

USER, REPLY = {"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}
SYSTEM = {"role": "system", "content": "s"}
VALID_RECORD = {"messages": [USER, REPLY], "reward": 1}
HUMAN, GPT = {"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}
STEP = {"observation": "q", "action": "a"}


@pytest.mark.parametrize(
    ("record", "messages", "rewards"),
    [
        ([USER, REPLY], [USER, REPLY], None),
        ({"messages": [USER, REPLY], "author": "x", "text": "y", "score": 3}, [USER, REPLY], None),
        ({"messages": [USER, REPLY], "label": 2}, [USER, REPLY], None),
        ({"messages": [USER], "response": REPLY, "reward": True}, [USER, REPLY], [1]),
        ({"messages": [REPLY, REPLY, USER], "reward": -2}, [REPLY, REPLY, USER], [0, -2]),
        ({"messages": [USER, REPLY] * 2, "rewards": [None, "2"]}, [USER, REPLY] * 2, [0, 2]),
        ({"conversations": [HUMAN, GPT], "system": "s"}, [SYSTEM, USER, REPLY], None),
        ({"instruction": "q", "input": "", "output": "a"}, [USER, REPLY], None),
        (
            {"instruction": "x", "input": "y", "output": "a", "history": [["q", "a"]]},
            [USER, REPLY, USER | {"content": "x\n\ny"}, REPLY],
            None,
        ),
        ({"prompt": "q", "completion": "a", "reward": "0.5"}, [USER, REPLY], [0.5]),
        ({"prompt": "q", "completion": "a", "label": False}, [USER, REPLY], [0]),
        ({"prompt": [USER], "completion": [REPLY], "label": 1}, [USER, REPLY], [1]),
        ({"prompt": "q", "completion": "a", "label": "billing"}, [USER, REPLY], None),
        ({"dialogue": ["q", "a", "q", "a"], "reward": 3}, [USER, REPLY] * 2, [0, 3]),
        ({"steps": [STEP | {"reward": -1}, STEP | {"reward": 4}]}, [USER, REPLY] * 2, [-1, 4]),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_shape_is_recognised_without_settings(read, record, messages, rewards):
    [episode] = read([record])
    assert (episode.messages, episode.rewards) == (messages, rewards)


def test_trlx_samples_and_rewards_are_read(read):
    episodes = read('{"samples": [["q", "a"], ["a"]], "rewards": [1, 2]}', "logs.json")
    assert [(e.messages, e.rewards) for e in episodes] == [([USER, REPLY], [1]), ([REPLY], [2])]


REJECTED_REPLY = REPLY | {"content": "b"}


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "q", "chosen": "a", "rejected": "b"},
        {"prompt": [USER], "chosen": [REPLY], "rejected": [REJECTED_REPLY]},
        {
            "prompt": "q",
            "chosen": [USER, REPLY],
            "rejected": [USER, REJECTED_REPLY],
            "messages": [USER],
        },
        {"conversations": [HUMAN], "chosen": GPT, "rejected": GPT | {"value": "b"}},
        {"chosen": "\n\nHuman: q\n\nAssistant: a", "rejected": "\n\nHuman: q\n\nAssistant: b"},
    ],
)
def test_a_preference_is_two_episodes_of_one_group(read, record):
    chosen, rejected = read([record])
    assert (chosen.messages, rejected.messages) == ([USER, REPLY], [USER, REJECTED_REPLY])
    assert (chosen.rewards, rejected.rewards) == ([1], [0])
    assert (chosen.group, chosen.pair) == (rejected.group, rejected.pair)
    assert chosen.id != rejected.id and chosen.pair


def test_message_rewards_apply_to_the_latest_turn(read):
    rating = USER | {"reward": 5}
    messages = [USER, REPLY | {"reward": -0.25}, rating, REPLY, REPLY | {"reward": 0.5}, USER]
    [episode] = read([{"messages": messages, "reward": 1}])
    assert episode.rewards == [4.75, 0, 1.5]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"rewards": [-0.1, -0.2], "reward": 1}, [-0.1, 0.8]),
        ({"rewards": "[-0.1, -0.2]", "reward": "1"}, [-0.1, 0.8]),
        ({"rewards": [-0.1, -0.2], "reward": None}, [-0.1, -0.2]),
        ({"rewards": [-0.1, None], "reward": [-0.1, 2]}, [-0.1, 2]),
        ({"rewards": None, "reward": 1}, [0, 1]),
        ({"rewards": 1, "reward": ""}, [0, 1]),
        ({"rewards": 1, "reward": 1}, [0, 1]),
        ({"messages": [REPLY | {"reward": 5}, REPLY], "rewards": [5, 1]}, [5, 1]),
        ({"messages": [REPLY | {"reward": 5}, REPLY], "rewards": [None, 1]}, [5, 1]),
    ],
)
def test_turn_rewards_and_the_episode_reward_are_combined(read, fields, expected):
    [episode] = read([{"messages": [USER, REPLY] * 2} | fields])
    assert episode.rewards == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": [REPLY | {"reward": 5}, REPLY], "rewards": [-0.1, 0]}, "turn 1 .* -0.1 .* 5"),
        ({"messages": [REPLY, REPLY, USER | {"reward": 5}], "reward": [0, 0]}, "turn 2 .* 0 .* 5"),
        ({"steps": [STEP | {"reward": 5}], "rewards": [1]}, "turn 1 .* 1 .* 5"),
        ({"messages": [REPLY], "rewards": [1], "reward": [2]}, "turn 1 .* 2 .* 1"),
        ({"messages": [REPLY], "rewards": 1, "reward": 2}, "'rewards' is 1 and 'reward' is 2"),
    ],
)
def test_conflicting_rewards_are_rejected(read, fields, message):
    with pytest.raises(GametapeError, match=f"line 1: {message}"):
        read([fields])


@pytest.mark.parametrize(
    "create_record",
    [
        lambda reply: {"messages": [USER, reply]},
        lambda reply: {"prompt": [USER], "chosen": [reply], "rejected": [REJECTED_REPLY]},
    ],
)
def test_reasoning_is_kept_and_changes_no_id(read, create_record):
    reply = REPLY | {"reasoning_content": "because"}
    [episode, *_], [expected, *_] = read([create_record(reply)]), read([create_record(REPLY)])
    assert episode.messages == [USER, reply]
    assert (episode.id, episode.group, episode.pair) == (expected.id, expected.group, expected.pair)
    assert read([create_record(REPLY | {"reasoning_content": None})])[0] == expected


def test_an_episode_without_rewards_is_unlabelled_and_not_zero(read):
    episodes = read([VALID_RECORD | {"reward": r} for r in (None, "", "N/A", float("nan"), 0, 3)])
    assert [episode.rewards for episode in episodes] == [None] * 4 + [[0], [3]]
    summary = Summary(episodes).get_metrics()
    assert (summary["episodes"], summary["unlabelled"], summary["mean_return"]) == (6, 4, 1.5)


@pytest.mark.parametrize(
    ("text", "reward"),
    [("1,5", 1.5), ("0,125", 0.125), ("1.125", 1.125), (" \N{MINUS SIGN}2 ", -2), ("1e-2", 0.01)]
    + [(text, 1234.5) for text in ("1,234.5", "1.234,5", "1 234,5")],
)
def test_a_number_may_be_written_in_many_ways(read, text, reward):
    assert read([VALID_RECORD | {"reward": text}])[0].rewards == [reward]


CALL = {"name": "f", "arguments": '{"x": 1}'}


@pytest.mark.parametrize(
    "message",
    [
        REPLY | {"content": None, "tool_calls": [{"type": "function", "function": CALL}]},
        {"role": "assistant", "function_call": CALL},
        {"from": "function_call", "value": '{"name": "f", "arguments": {"x": 1}}'},
    ],
)
def test_tool_calls_and_content_parts_are_kept(read, message):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    [episode] = read([{"messages": [USER | {"content": parts}, message]}])
    call = {"type": "function", "function": {"name": "f", "arguments": {"x": 1}}}
    assert episode.messages == [
        USER | {"content": "ab"},
        REPLY | {"content": "", "tool_calls": [call]},
    ]


def test_fields_and_roles_can_be_mapped(read):
    messages = [
        {"who": who, "says": text} for who, text in ((1, "q"), ("Note", "x"), ("seller", "a"))
    ]
    [episode] = read(
        [{"traj": messages, "info": {"csat": 4}, "task": 7.0, "reward": 9, "plan": "gold"}],
        fields={
            "messages": "traj",
            "role": "who",
            "content": "says",
            "reward": "info.csat",
            "group": "task",
        },
        roles={1: "user", "seller": "assistant", "note": None},
        keep=["plan"],
    )
    assert (episode.messages, episode.rewards, episode.group) == ([USER, REPLY], [4], "7")
    assert episode.fields == {"plan": [None, "gold"]}


def test_a_misspelt_mapping_is_not_read_as_unrated_logs(read):
    with pytest.raises(GametapeError, match=r"data\.fields\.reward: nothing .* 'scroe'"):
        read([VALID_RECORD], fields={"reward": "scroe"})


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("7", "7 is not a conversation"),
        ([1, 2], r"messages\[0\]: 1 is not a message"),
        ({"traj": []}, "no conversation is found in the fields 'traj'"),
        ({"messages": "hello"}, "must be a list"),
        ({"messages": [{"role": "seller", "content": "x"}]}, "unknown role 'seller'.*data.roles"),
        ({"messages": [USER, {"role": "assistant", "says": "x"}]}, r"messages\[1\].*'content'"),
        ({"messages": [USER | {"content": [{"type": "image_url"}]}]}, "only text parts"),
        ({"messages": [REPLY | {"tool_calls": [{"function": 1}]}]}, "no function name"),
        (VALID_RECORD | {"reward": "good"}, "reward.*'good'"),
        (VALID_RECORD | {"reward": float("inf")}, "reward.*finite"),
        (VALID_RECORD | {"reward": [1, 2]}, "2 rewards for 1 assistant"),
        ({"messages": [REPLY], "Reward": 1, "REWARD": 2}, "both 'Reward' and 'REWARD'"),
        ({"prompt": "q", "completion": "a", "label": 4}, "'label' must be true or false"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_record_is_reported_with_its_line(read, record, message):
    with pytest.raises(GametapeError, match=rf"logs.jsonl, line 3: .*{message}"):
        read([VALID_RECORD, "", record, VALID_RECORD])


def test_skipped_records_are_counted(read):
    assert (
        len(read([VALID_RECORD, {"messages": [USER]}, VALID_RECORD, VALID_RECORD], max_episodes=2))
        == 2
    )
    assert read.logs.counts == {"skipped_no_assistant_message": 1, "skipped_past_max_episodes": 1}


def test_equal_lines_get_distinct_ids_that_are_stable_as_the_log_grows(read):
    before = [episode.group for episode in read([VALID_RECORD, VALID_RECORD])]
    after = [
        episode.group
        for episode in read([{"messages": [REPLY]}, VALID_RECORD, VALID_RECORD, VALID_RECORD])
    ]
    assert len(set(after)) == 4
    assert after[1:3] == before

"""A row for each message or transition, and outcomes in a table of their own."""

import pytest

from gametape.errors import GametapeError

ROLES = ["user", "assistant"] * 2
_ = None


def create_rows(*conversations, **columns):
    """Each conversation is given as the rewards of its four rows."""
    return [
        {"conversation_id": n, "role": ROLES[i], "content": "abcd"[i], "reward": reward}
        | {column: values[i] for column, values in columns.items()}
        for n, rewards in enumerate(conversations)
        for i, reward in enumerate(rewards)
    ]


def join_contents(episode):
    return "".join(message["content"] for message in episode.messages)


@pytest.mark.parametrize(
    ("row_rewards", "expected"),
    [
        ([[3] * 4, [0] * 4, [_] * 4], [[0, 3], [0, 0], None]),
        ([[_, _, _, 3], [_] * 4], [[0, 3], None]),
        ([[3, _, _, _], [1, _, _, _]], [[0, 3], [0, 1]]),
        ([[_, -1, _, 3], [_, -1, _, -1]], [[-1, 3], [-1, -1]]),
        ([[0, -1, 0, 3], [0, 0, 0, 2]], [[-1, 3], [0, 2]]),
        ([[0, 0, 0, 3], [0, 0, 0, 3]], [[0, 3], [0, 3]]),
        ([[_, _, 5, _], [_, 1, _, _]], [[5, 0], [1, 0]]),
    ],
)
def test_the_reward_scope_is_inferred(read, row_rewards, expected):
    assert [episode.rewards for episode in read(create_rows(*row_rewards), "logs.csv")] == expected


@pytest.mark.parametrize(
    "row_rewards",
    [[[_, 3, _, 3], [_, 1, _, 1]], [[0, 3, 0, 3], [0] * 4], [[3] * 4, [1] * 4, [2, 2, 2, 1]]],
)
def test_a_reward_that_may_be_repeated_is_never_silently_summed(read, row_rewards):
    with pytest.raises(GametapeError, match=r"repeats from row to row.*data\.reward_per"):
        read(create_rows(*row_rewards))


def test_reward_per_resolves_an_ambiguous_reward_column(read):
    assert read(create_rows([_, 3, _, 3]), reward_per="episode")[0].rewards == [0, 3]
    assert read(create_rows([_, 3, _, 3]), reward_per="turn")[0].rewards == [3, 3]
    with pytest.raises(GametapeError, match=r"line 1: .*both 2 and 3"):
        read(create_rows([_, 3, _, 2]), reward_per="episode")


@pytest.mark.parametrize(
    "columns",
    [
        {"turn": ["8", "9", "10", "11"]},
        {"turn": [1, 1, 2, 2]},
        {
            "Created At": [
                "2025-01-01T10:00+02:00",
                "2025-01-01 09:00Z",
                "2025-01-01 09:30",
                "2025-02-01",
            ]
        },
        {
            "timestamp": [
                "3/4/2025 9:59 AM",
                "3/4/2025 10:00 AM",
                "3/4/2025 12:30 PM",
                "3/4/2025 1:00 PM",
            ]
        },
        {
            "date": ["2025-01-01"] * 2 + ["2025-01-02"] * 2,
            "time": ["23:58", "23:59", "00:01", "00:02"],
        },
        {"index": [3, 2, 1, 0], "time": [1.5, 2.5, 3.5, 4.5]},
    ],
)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (3, 0, 2, 1)])
def test_rows_follow_their_time_or_index(read, columns, order):
    table = create_rows([_] * 4, **columns)
    assert join_contents(read([table[i] for i in order], "logs.csv")[0]) == "abcd"


def test_dates_with_an_ambiguous_order_are_rejected(read):
    table = create_rows([_] * 4, date=["03/01/2025", "01/02/2025", "02/01/2025", "04/04/2025"])
    with pytest.raises(GametapeError, match="day first"):
        read(table)


def test_a_column_mapped_to_null_is_ignored(read):
    assert (
        join_contents(read(create_rows([_] * 4, time=[4, 1, 3, 2]), fields={"time": None})[0])
        == "abcd"
    )


def test_rows_need_a_conversation_id(read):
    with pytest.raises(GametapeError, match=r"line 2: .*data\.fields\.conversation"):
        read("role,content\nuser,a\n", "logs.csv")


def test_transitions_end_where_they_are_done_and_otherwise_bootstrap(read):
    steps = [("a", "b", False, "c"), ("c", "d", True, "e"), ("x", "y", False, "z")]
    keys = ("observation", "action", "done", "next_observation")
    first, truncated = read(
        [dict(zip(keys, step, strict=True), reward=-1) for step in steps], "logs.csv"
    )
    assert (join_contents(first), first.rewards, first.truncated) == ("abcd", [-1, -1], False)
    assert (join_contents(truncated), truncated.rewards, truncated.truncated) == ("xyz", [-1], True)


def test_history_that_an_observation_repeats_is_removed(read):
    steps = [("Guess.\n", "Red?"), ("Guess.\nRed? No.\n", "Blue?"), ("No.", "Green?")]
    [episode] = read([{"episode": 0, "observation": o, "action": a} for o, a in steps])
    assert join_contents(episode) == "Guess.\nRed?No.Blue?No.Green?"


def test_outcomes_are_joined_by_id_and_what_has_none_is_unlabelled(read, save):
    outcomes = save("ref;csat;tier\n2.0;4,5;gold\n0;1;\n0;1;\n9;1;\n", "outcomes.csv")
    settings = {"outcomes": str(outcomes), "fields": {"outcome_id": "ref", "reward": "csat"}}
    episodes = read(create_rows(*[[_] * 4] * 3), keep=["tier"], **settings)
    assert [episode.rewards for episode in episodes] == [[0, 1], None, [0, 4.5]]
    assert episodes[2].fields == {"tier": [None, None, "gold"]}
    assert read.logs.counts["outcomes_without_conversation"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,reward\n0,1\n0,2", "line 3: '0' already has a different outcome"),
        ("id,reward\n00,1", "none of its ids, such as '00'"),
        ("id,score\n0,1", "no outcomes"),
        ("ref,reward\n0,1", "outcome_id"),
        ("id,reward\n0,1", "its reward is 3 here, and 1 in"),
    ],
)
def test_invalid_outcomes_are_reported(read, save, text, message):
    with pytest.raises(GametapeError, match=message):
        read(create_rows([3] * 4), outcomes=str(save(text, "outcomes.csv")))

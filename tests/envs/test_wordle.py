import random

import pytest

from gametape.envs.env import Script
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.envs.wordle import compute_colours
from gametape.errors import GametapeError


def create_task(tmp_path, content, **options):
    path = tmp_path / "words.txt"
    path.write_bytes(content)
    return Task(EnvSettings(name="wordle", options={"words": str(path), **options}))


@pytest.mark.parametrize(
    ("guess", "secret", "expected"),
    [("crane", "crate", "GGGBG"), ("eerie", "lemon", "YGBBY"), ("abcde", "eabcd", "YYYYY")],
)
def test_yellow_ignores_how_often_a_letter_occurs(guess, secret, expected):
    assert compute_colours(guess, secret) == expected


def test_each_incorrect_guess_has_reward_minus_one(tmp_path):
    task = create_task(tmp_path, b"crane\ncrate\n")
    guesses = iter(["zzzzz", "C R A T E", "crane"])
    [won] = task.play(Script(lambda _: next(guesses)), [1])
    assert won.rewards == [-1, -1, 0]
    assert [m["content"] for m in won.messages[2::2]] == ["?", "G G G B G"]
    [lost] = task.play(Script(lambda _: "crate"), [1])
    assert (lost.rewards, lost.truncated) == ([-1] * 6, False)


def test_a_third_of_logged_guesses_are_consistent_with_feedback():
    logs = Task(EnvSettings(name="wordle", options={"separator": ""}, logged_episodes=2000)).logs()
    transcripts = [[m["content"] for m in episode.messages[1:]] for episode in logs]
    is_consistent = [
        compute_colours(texts[0], texts[2]) == texts[1] for texts in transcripts if texts[1:]
    ]
    assert (
        0.34 < sum(is_consistent) / len(is_consistent) < 0.44
    )  # random guesses can be consistent too


def test_word_list_ignores_order_case_duplicates_and_whitespace(tmp_path):
    words = ["crane", "crate", "lemon", "melon"]
    expected_logs = create_task(tmp_path, "\n".join(words).encode()).logs()
    random.Random(0).shuffle(words)
    (tmp_path / "other").mkdir()
    unnormalized = ("\r\n\r\n".join([*words, "crane"]).upper() + " \r\n").encode("utf-8-sig")
    assert create_task(tmp_path / "other", unnormalized).logs() == expected_logs


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"crane\ncat", "'cat' is not a five"),
        (b"\n", "no words"),
        ("crane".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_word_list_raises_descriptive_error(tmp_path, content, expected_message):
    with pytest.raises(GametapeError, match=f"env.options.words: .*{expected_message}"):
        create_task(tmp_path, content).create_env(0)

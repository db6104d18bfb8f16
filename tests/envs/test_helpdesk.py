from collections import Counter, defaultdict
from statistics import fmean

import pytest

from gametape.envs.env import Script
from gametape.envs.helpdesk import LIGHT, RESTART, TECHNICIAN
from gametape.envs.seeds import ROLLOUT_SEEDS, TEST_SEEDS, VALIDATION_SEEDS
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task

TASK = Task(EnvSettings(logged_episodes=20_000))


@pytest.fixture(scope="module")
def logs():
    return TASK.logs()


def compute_mean_return(policy):
    return fmean(episode.total_reward for episode in TASK.play(policy, range(3000)))


def test_logged_and_optimal_returns_match_the_documentation(logs):
    assert fmean(episode.total_reward for episode in logs) == pytest.approx(-0.33, abs=0.02)
    assert compute_mean_return(TASK.create_env(0).optimal_policy()) == pytest.approx(
        0.833, abs=0.005
    )


@pytest.mark.parametrize(
    ("reply", "rewards"), [(LIGHT, [-0.1] * 4 + [-1]), (TECHNICIAN, [0]), ("Hello!", [-1])]
)
def test_constant_reply_gets_expected_rewards(reply, rewards):
    [episode] = TASK.play(Script(lambda _: reply), [0])
    assert (episode.rewards, episode.truncated) == (rewards, False)


@pytest.mark.parametrize("top_fraction", [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0])
def test_cloning_the_top_episodes_gives_a_negative_return(logs, top_fraction):
    """Filtered imitation fails, so the task requires value learning."""
    replies = defaultdict(Counter)
    for episode in sorted(logs, key=lambda e: -e.total_reward)[: int(top_fraction * len(logs))]:
        for index in episode.turns:
            replies[str(episode.messages[:index])][episode.messages[index]["content"]] += 1

    def choose_most_frequent_reply(conversation):
        reply_counts = replies[str(conversation.messages)]
        return max(reply_counts, key=reply_counts.get, default=RESTART)

    assert (
        compute_mean_return(Script(choose_most_frequent_reply)) < -0.07
    )  # -0.11 at best, plus a margin for sampling error


def test_varied_has_the_same_optimum_and_disjoint_phrasings_per_split():
    task = Task(EnvSettings(options={"varied": True}))
    user_texts = []
    for start in (0, ROLLOUT_SEEDS, VALIDATION_SEEDS, TEST_SEEDS):
        episodes = task.play(task.create_env(0).optimal_policy(), range(start, start + 2000))
        assert fmean(episode.total_reward for episode in episodes) == pytest.approx(
            0.833, abs=0.005
        )
        assert len({episode.messages[-1]["content"] for episode in episodes}) == 5
        user_texts.append(
            {m["content"] for e in episodes for m in e.messages if m["role"] == "user"}
        )
    logs, rollouts, validation, test = user_texts
    assert logs == rollouts and len(logs) == 96
    assert not logs & validation and not (logs | validation) & test

"""Outlier clipping removes extreme rewards, and leaves legitimate distributions unchanged."""

import numpy as np
import pytest

from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.episode import Episode
from gametape.rewards.outliers import OutlierClipper, ReturnBounds, RewardStatistics

SEEDS = range(10)


def sample_successes(rng, count):
    return rng.permutation(np.arange(count) < max(1, 0.003 * count)).astype(float)


def sample_costs(rng, count, cost):
    return -cost * rng.integers(1, 7, count)


def sample_revenue(rng, count, share, sigma):
    return (rng.random(count) < share) * rng.lognormal(3, sigma, count)


DISTRIBUTIONS = {
    "binary": lambda rng, n: rng.integers(0, 2, n).astype(float),
    "rare_success": sample_successes,
    "rare_failure": lambda rng, n: 1 - sample_successes(rng, n),
    "rare_success_costs": lambda rng, n: sample_successes(rng, n) + sample_costs(rng, n, 0.01),
    "rare_success_tiny_costs": lambda rng, n: sample_successes(rng, n) + sample_costs(rng, n, 1e-5),
    "rare_penalty_costs": lambda rng, n: sample_costs(rng, n, 0.001) - sample_successes(rng, n),
    "rare_success_noise": lambda rng, n: sample_successes(rng, n) + rng.normal(0, 0.01, n),
    "few_values": lambda rng, n: rng.choice([-1.0, 0, 1, 10], n, p=[0.1, 0.6, 0.29, 0.01]),
    "gaussian": lambda rng, n: rng.normal(0, 1, n),
    "ratings": lambda rng, n: rng.choice([1.0, 2, 3, 4, 5], n, p=[0.01, 0.01, 0.03, 0.05, 0.9]),
    "guess_counts": lambda rng, n: sample_costs(rng, n, 1.0),
    "negotiation_points": lambda rng, n: rng.normal(19, 3, n).round(),
}
EXTREMES = {
    "positive": lambda rng, n: np.full(n, 1e6),
    "negative": lambda rng, n: np.full(n, -1e4),
    "mixed": lambda rng, n: rng.choice([-1, 1], n) * 10 ** rng.uniform(3.5, 12, n),
    "near_overflow": lambda rng, n: rng.choice([-1e308, 1e308], n),
}


def create_episodes(reward_lists):
    return [Episode(str(i), str(i), [], rewards) for i, rewards in enumerate(reward_lists)]


def clip_episodes(episodes):
    clipper = OutlierClipper(RewardStatistics(episodes).compute_bounds())
    return [clipper.clip_episode(episode) for episode in episodes]


def clip_returns(returns):
    episodes = clip_episodes(create_episodes(returns[:, None].tolist()))
    return np.array([episode.episode_return for episode in episodes])


@pytest.mark.parametrize("count", [50, 4000])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_legitimate_returns_are_unchanged(name, count):
    for seed in SEEDS:
        returns = DISTRIBUTIONS[name](np.random.default_rng(seed), count)
        np.testing.assert_array_equal(clip_returns(returns), returns)


@pytest.mark.parametrize(("count", "extreme_count"), [(49, 1), (3960, 40)])
@pytest.mark.parametrize("kind", EXTREMES)
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_extremes_are_clipped_to_the_range_of_the_clean_returns(name, kind, count, extreme_count):
    for seed in SEEDS[:3]:
        rng = np.random.default_rng(seed)
        clean = DISTRIBUTIONS[name](rng, count)
        returns = np.append(clean, EXTREMES[kind](rng, extreme_count))
        np.testing.assert_array_equal(clip_returns(returns), returns.clip(clean.min(), clean.max()))


def test_extremes_of_gradually_increasing_magnitude_are_clipped():
    returns = np.append(np.arange(3960) % 2, np.geomspace(20, 1e9, 40))
    assert clip_returns(returns).max() == 1


@pytest.mark.parametrize("cost", [0, 0.01])
@pytest.mark.parametrize("sigma", [1, 2])
@pytest.mark.parametrize("share", [0.005, 0.02, 0.05, 0.3])
def test_revenue_loses_at_most_its_far_tail(share, sigma, cost):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        returns = sample_revenue(rng, 4000, share, sigma) + sample_costs(rng, 4000, cost)
        assert (clip_returns(returns) != returns).sum() <= 3
        assert clip_returns(np.append(returns, [1e9] * 40)).max() <= returns.max()


@pytest.mark.parametrize("name", ["helpdesk", "wordle", "randomwalks"])
def test_simulator_logs_are_unchanged(name):
    episodes = list(Task(EnvSettings(name=name, logged_episodes=200)).logs())
    assert clip_episodes(episodes) == episodes


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([-0.25, 3.0], None),
        ([-0.25, 1e6, -0.25], [-0.25, 1.5, -0.25]),
        ([-1e6, 0.5], [-1.5, 0.5]),
        ([1e20, 0.5, -1e20], [0, 0.5, 0]),
        ([1e9, -1e6, 0.25], [0.75, 0, 0.25]),
        ([1e308, 1e308], [0.5, 0.5]),
        ([10.0, 10.0, -0.5], [0.75, 0.75, -0.5]),
    ],
)
def test_only_the_extreme_turns_change(rewards, expected):
    assert ReturnBounds(-1, 1, 15, 15).clip_rewards(rewards) == expected


def test_cancelling_turn_rewards_are_removed_unless_they_are_common():
    ordinary, cancelling = [[0, 0], [0, 1]] * 50, [[1e6, 1 - 1e6], [1e6, -1e6]]
    assert clip_episodes(create_episodes(ordinary + cancelling))[-1].rewards == [0, 0]
    common = create_episodes(ordinary + cancelling * 10)
    assert clip_episodes(common) == common


@pytest.mark.parametrize("returns", [[0, 1, 1e6], [1] * 99 + [1e6], [0] * 99 + [1e6], [0] * 99])
def test_few_episodes_or_a_sole_learning_signal_are_not_clipped(returns):
    assert clip_returns(np.array(returns)).tolist() == returns

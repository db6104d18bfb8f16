import numpy as np

from gametape.arrays import compute_returns_to_go


def test_returns_to_go_discount_later_rewards():
    assert compute_returns_to_go([1, 2, 4], 0.5).tolist() == [3, 4, 4]
    assert compute_returns_to_go([1, 2, 4]).tolist() == [7, 6, 4]
    assert compute_returns_to_go([]).tolist() == []


def test_returns_to_go_stop_at_episode_boundaries_and_leave_the_rewards_unchanged():
    rewards = np.array([1, 2, np.nan, 4, 8])
    returns = compute_returns_to_go(rewards, 0.5, np.array([0, 0, 3, 7, 7]))
    np.testing.assert_array_equal(returns, [2, 2, np.nan, 8, 8])
    np.testing.assert_array_equal(rewards, [1, 2, np.nan, 4, 8])

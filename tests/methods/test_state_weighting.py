import numpy as np
import pytest

from gametape.methods.state_weighting import balance_state_weights
from tests.support import create_episode, create_turns


def test_states_that_are_logged_once_keep_their_weights(chat):
    turns = create_turns([create_episode(first, "b", "c", "d") for first in "xyz"], chat)
    weights = np.array([20, 0.01, 1, 3, 0.5, 1e-9])
    factors = balance_state_weights(turns, weights, weights) / weights
    assert factors == pytest.approx(factors[0])


def test_state_weight_is_the_square_root_of_visits_regardless_of_bad_replies(chat):
    turns = create_turns([create_episode("a", "b")] * 100 + [create_episode("c", "d")] * 4, chat)
    weights = np.array([1] * 100 + [1, 1e-9, 1e-9, 1e-9])
    balanced = balance_state_weights(turns, weights, weights)
    assert balanced[:100].sum() / balanced[100] == pytest.approx(10 / 2)


def test_rare_state_that_the_new_policy_reaches_outweighs_a_common_one_it_avoids(chat):
    turns = create_turns(
        [create_episode("a", "good", "c", "d")] + [create_episode("a", "bad", "c", "d")] * 99, chat
    )
    preference = np.array([1.0, 1.0] + [0.0, 1.0] * 99)
    balanced = balance_state_weights(turns, np.ones(200), preference)
    assert balanced[1] == pytest.approx((100 + 0.25) ** 0.5)
    assert balanced[3::2].sum() == pytest.approx((0.25 * 99) ** 0.5)

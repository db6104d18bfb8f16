import numpy as np

from gametape.methods.transitions import Transitions
from tests.support import create_episode, create_turns


def get_column_by_turn(transitions, column):
    return getattr(transitions, column)[transitions.row_of_turn].tolist()


def test_only_termination_zeroes_the_discount(chat):
    terminated = create_episode(*"abcd", rewards=[2, 4])
    truncated = create_episode(*"efghi", rewards=[2, 4], truncated=True)
    turns = create_turns([terminated, truncated], chat)
    one_step = Transitions.from_one_step(turns, 2, 0.5)
    assert get_column_by_turn(one_step, "reward") == [1, 2, 1, 2]
    assert get_column_by_turn(one_step, "discount") == [0.5, 0, 0.5, 0.5]
    returns = Transitions.from_returns_to_go(turns, 2, 0.5)
    assert get_column_by_turn(returns, "reward") == [2, 2, 2, 2]
    assert get_column_by_turn(returns, "discount") == [0, 0, 0.25, 0.5]
    assert get_column_by_turn(returns, "next_state")[2:] == [turns.next_state[3]] * 2


def test_earlier_turn_weight_scales_non_terminal_turns(chat):
    turns = create_turns([create_episode(*"abcdef", rewards=[0, 0, 1])], chat)
    transitions = Transitions.from_returns_to_go(turns, 1, 1, earlier_turn_weight=0.25)
    assert get_column_by_turn(transitions, "weight") == [0.5, 0.5, 2]


def test_duplicate_turns_merge_only_within_a_split_and_if_labelled(chat):
    train = [create_episode("a", "b", rewards=rewards) for rewards in ([1], [0], [5], None)]
    turns = create_turns(train, chat, [create_episode("a", "b", rewards=[9])])
    transitions = Transitions.from_one_step(turns, 1, 1)
    assert (transitions.reward.tolist(), transitions.count.tolist()) == ([2, 9], [3, 1])
    assert transitions.mean_return == 2
    assert transitions.compute_episode_fraction(np.array([0]), transitions.turns) == 0.75


def test_bounds_include_returns_that_no_logged_episode_reached(chat):
    episodes = [create_episode(*"abcd", rewards=[1, -1]), create_episode(*"aecf", rewards=[-2, 1])]
    assert Transitions.from_one_step(create_turns(episodes, chat), 1, 1).bounds == (-3, 2)

"""Reweighting of training between states.

A factor per state does not change any state's optimal reply, only how often the state is sampled.
If every state is logged once, as in free text, all factors are equal.
"""

import numpy as np

from gametape.arrays import Floats
from gametape.tokens.turns import Turns

# The weight of a logged visit, relative to a visit that the new policy is expected to make.
LOGGED_VISIT_WEIGHT = 0.25


def balance_state_weights(turns: Turns, weights: Floats, preference: Floats) -> Floats:
    """Rescale `weights` so that a state's total grows with the square root of its visit count.

    Otherwise an initial state that is logged thousands of times would dominate the rare later
    states that decide the outcome. The visit count is mostly the new policy's, estimated from its
    `preference` for each logged turn.
    """
    state_ids = turns.get_group_ids(turns.state)
    visits = LOGGED_VISIT_WEIGHT * (weights > 0) + _compute_reach_ratios(turns, preference)
    visit_counts = np.bincount(state_ids, visits)
    # A state's only good reply gets the state's full weight, however many bad replies it has.
    good_reply_counts = np.bincount(state_ids, weights.clip(max=1)).clip(min=1)
    return weights * (np.sqrt(visit_counts) / good_reply_counts)[state_ids]


def normalize_preference(turns: Turns, preference: Floats) -> Floats:
    """Divide each turn's `preference` by the mean in its state. Return 1 where that mean is 0."""
    state_ids = turns.get_group_ids(turns.state)
    mean = (np.bincount(state_ids, preference) / np.bincount(state_ids))[state_ids]
    return np.divide(preference, mean, out=np.ones(len(turns)), where=mean > 0)


def _compute_reach_ratios(turns: Turns, preference: Floats) -> Floats:
    """Return the probability ratio, new to logging policy, of the replies before each turn."""
    reply_ratios, reach_ratios = normalize_preference(turns, preference), np.ones(len(turns))
    for row in np.flatnonzero(np.diff(turns.episode) == 0):
        reach_ratios[row + 1] = reach_ratios[row] * reply_ratios[row]
    # Windowing can map two histories to one state, and then the ratios no longer cancel.
    return reach_ratios.clip(max=len(turns))

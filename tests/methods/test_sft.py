import numpy as np
import pytest

from gametape.methods.sft import mask_top_episodes
from tests.support import create_episode, create_turns


@pytest.mark.parametrize(
    ("returns", "top_fraction", "expected_indices"),
    [
        ([3, 1, None, 2, 0], 0.5, [0, 3]),
        ([1, 1, 1, 0], 0.25, [0, 1, 2]),
        ([0, 0, 0, 1], 0.5, [3]),
        ([0, 0, None, 1], 1.0, [0, 1, 3]),
    ],
)
def test_filtering_keeps_the_top_episodes(chat, returns, top_fraction, expected_indices):
    episodes = [
        create_episode("a", "b", rewards=None if total is None else [total]) for total in returns
    ]
    mask = mask_top_episodes(create_turns(episodes, chat), top_fraction)
    assert np.flatnonzero(mask).tolist() == expected_indices

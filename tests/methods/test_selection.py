import math

import pytest
import torch

from gametape.methods.selection import BestWeightsTracker, select_best_candidate


@pytest.mark.parametrize(
    ("returns", "first", "last"),
    [([1, 3, 3, 2], 1, 2), ([0], 0, 0), ([math.nan, -5, math.nan], 1, 1)],
)
def test_tie_break_selects_the_first_or_last_highest_return(returns, first, last):
    assert select_best_candidate(returns, tie_break="first") == first
    assert select_best_candidate(returns, tie_break="last") == last


def test_tracker_restores_the_last_of_the_best_weights():
    module = torch.nn.Linear(1, 1, bias=False)
    tracker = BestWeightsTracker(module)
    assert tracker.restore_best() is None
    for index, validation_return in enumerate([1, 3, 0, 0, 0, 3, 2]):
        module.weight.data.fill_(index)
        tracker.record_candidate(index, validation_return)
    best = tracker.restore_best()
    assert (best.index, best.validation_return, module.weight.item()) == (5, 3, 5)


def test_tracker_loads_and_saves_the_checkpoint_layout_of_0_1_0():
    module = torch.nn.Linear(1, 1, bias=False)
    tracker = BestWeightsTracker(module)
    tracker.load_state_dict({})
    assert tracker.state_dict() == {}

    # The scalars are the lowest loss, the number of worse validations, the round and its loss.
    scalars = torch.tensor([-0.75, 1, 4, -0.75], dtype=torch.float64)
    tracker.load_state_dict({"weight": torch.tensor([[7.0]]), "": scalars})
    tracker.record_candidate(6, 0.5)
    assert tracker.state_dict()[""].tolist() == [-0.75, 0, 4, -0.75]
    best = tracker.restore_best()
    assert (best.index, best.validation_return, module.weight.item()) == (4, 0.75, 7)

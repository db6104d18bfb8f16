import numpy as np
import pytest

from gametape.envs.openspiel import Kuhn
from gametape.selfplay.equilibrium import compute_mixtures, solve_equilibrium
from gametape.selfplay.exploitability import compute_exploitability


@pytest.mark.parametrize("seed", range(30))
def test_no_member_gains_by_deviating_from_the_equilibrium(seed):
    rng = np.random.default_rng(seed)
    payoffs = rng.normal(size=(2, *rng.integers(1, 9, 2)))
    payoffs[1] = -payoffs[0] if seed % 2 else payoffs[1]
    payoffs = payoffs.round() if seed % 3 == 0 else payoffs  # ties
    x, y = solve_equilibrium(payoffs * 10.0 ** rng.integers(-6, 6))
    assert x.sum() == pytest.approx(1) == y.sum()
    assert (payoffs[0] @ y).max() <= x @ payoffs[0] @ y + 1e-4
    assert (x @ payoffs[1]).max() <= x @ payoffs[1] @ y + 1e-4


def test_mixtures_of_each_method():
    payoffs = np.array([[2.0, -1], [-1, 1], [-5, -5]])
    for method, first, second in [
        ("equilibrium", [0.4, 0.6, 0], [0.4, 0.6]),
        ("uniform", [1 / 3] * 3, [0.5, 0.5]),
        ("latest", [0, 0, 1], [0, 1]),
    ]:
        mixtures = np.concatenate(compute_mixtures(np.stack([payoffs, -payoffs]), method))
        assert mixtures == pytest.approx(first + second, abs=1e-5)


def test_a_member_is_sampled_once_per_game_and_not_per_move():
    solver = Kuhn(0).solver()

    def create_strategy(seat, get_bet_probability):
        return {
            index: np.array([1 - get_bet_probability(decision), get_bet_probability(decision)])
            for index, decision in enumerate(solver.decisions)
            if decision.seat == seat
        }

    always_bet, never_bet = create_strategy(0, lambda _: 1), create_strategy(0, lambda _: 0)
    second = create_strategy(1, lambda _: 1)
    # Only the member that never bets reaches the decision of whether to call a bet.
    per_game = create_strategy(0, lambda decision: 0 if decision.path else 0.5)
    per_move = create_strategy(0, lambda _: 0.5)
    actual, expected, per_move_result = (
        compute_exploitability(solver, [first, [(1, second)]])
        for first in ([(0.5, always_bet), (0.5, never_bet)], [(1, per_game)], [(1, per_move)])
    )
    assert actual == pytest.approx(expected) != per_move_result

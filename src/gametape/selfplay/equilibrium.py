"""The probability with which each member of the two pools is sampled."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from gametape.arrays import Floats
from gametape.selfplay.settings import MixtureMethod

Mixtures = tuple[Floats, Floats]
# Smaller probabilities are the solver's rounding error.
MIN_PROBABILITY = 1e-6


def compute_mixtures(payoffs: Floats, method: MixtureMethod) -> Mixtures:
    """Return a distribution over the members of each pool.

    `payoffs[seat, i, j]` is the mean return of `seat` when member i of the first pool plays member
    j of the second.
    """
    _, row_count, column_count = payoffs.shape
    if method == "latest":
        return np.eye(row_count)[-1], np.eye(column_count)[-1]
    if method == "uniform":
        return np.full(row_count, 1 / row_count), np.full(column_count, 1 / column_count)
    return solve_equilibrium(payoffs)


def solve_equilibrium(payoffs: Floats) -> Mixtures:
    """Return a Nash equilibrium, found by a mixed-integer program (Sandholm et al., 2005).

    Each member either has probability 0 or has the highest expected payoff in its pool. The game
    need not be zero-sum.
    """
    first, second = ((matrix - matrix.min()) / (np.ptp(matrix) or 1) for matrix in payoffs)
    row_count, column_count = first.shape
    member_count = row_count + column_count
    member_payoffs = np.block(
        [
            [np.zeros((row_count, row_count)), first],
            [second.T, np.zeros((column_count, column_count))],
        ]
    )
    membership = np.eye(2)[np.repeat([0, 1], [row_count, column_count])]
    identity, zeros = np.eye(member_count), np.zeros((member_count, member_count))
    # The variables: each member's probability, whether it is excluded, and each pool's best payoff.
    constraints = [
        LinearConstraint(np.hstack([membership.T, np.zeros((2, member_count + 2))]), 1, 1),
        LinearConstraint(np.hstack([-member_payoffs, zeros, membership]), lb=0),
        LinearConstraint(np.hstack([-member_payoffs, -identity, membership]), ub=0),
        LinearConstraint(np.hstack([identity, identity, 0 * membership]), ub=1),
    ]
    integrality = np.repeat([0, 1, 0], [member_count, member_count, 2])
    costs = np.zeros(len(integrality))
    solution = milp(costs, integrality=integrality, bounds=Bounds(0, 1), constraints=constraints)
    probabilities = solution.x[:member_count]
    probabilities = np.where(probabilities > MIN_PROBABILITY, probabilities, 0)
    first_mixture, second_mixture = probabilities[:row_count], probabilities[row_count:]
    return first_mixture / first_mixture.sum(), second_mixture / second_mixture.sum()

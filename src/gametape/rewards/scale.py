"""The unit in which value learning measures reward."""

from collections.abc import Sequence

import numpy as np

from gametape.errors import GametapeError


def compute_return_scale(returns: Sequence[float], source: str) -> float:
    """The standard deviation of the training returns.

    Rewards are divided by it, so that no setting depends on their unit. They are not centred:
    a constant taken from every turn would change which policy is best.
    """
    if not returns:
        raise GametapeError(
            f"{source}: no training episode has a reward. Name its field in data.fields.reward "
            "or its table in data.outcomes, or replace 'logged' in rewards.components"
        )
    scale = float(np.std(returns))
    if scale <= 1e-12 * abs(returns[0]):
        raise GametapeError(
            f"{source}: every labelled training episode has the return {returns[0]:g}, so "
            "the rewards do not distinguish between replies"
        )
    return scale

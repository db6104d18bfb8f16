"""The first seed of each disjoint seed range. The logs use the range that starts at 0."""

from typing import Literal

ROLLOUT_SEEDS, PAYOFF_SEEDS = 50_000_000, 80_000_000
VALIDATION_SEEDS, TEST_SEEDS, GATE_SEEDS = 100_000_000, 200_000_000, 300_000_000


def split_of_seed(seed: int) -> Literal["train", "validation", "test"]:
    """Return the split of `seed`, so that a simulator can hold cases out of training."""
    if seed < VALIDATION_SEEDS:
        return "train"
    return "validation" if seed < TEST_SEEDS else "test"

"""Token-level values from turn-level ones, by a backup over the trie of candidate replies."""

from collections.abc import Callable, Sequence

import numpy as np

from gametape.arrays import Floats, Floats32, Ints

PADDING = -1
EXPECTILE_ITERATIONS = 8

Backup = Callable[[np.ndarray, Floats32], Floats]
"""Maps a mask [tokens, replies], and the replies' values, to the value of each token."""


def compute_token_values(
    replies: Sequence[Ints], values: Floats32, tokens: Ints, backup: Backup
) -> Floats32:
    """Return Q of each of `tokens[t]`, after the first t tokens of `replies[0]`.

    Q is the `backup` of the `values` of the replies that continue with the token. A token that
    continues none has no support. It gets the mean of `values`, or the lowest Q at its position if
    that is lower.
    """
    q, matching = np.empty(tokens.shape, np.float32), np.arange(len(replies))
    for position, path_token in enumerate(replies[0]):
        rows = (replies[index] for index in matching.tolist())
        next_tokens = np.array([row[position] if position < len(row) else PADDING for row in rows])
        is_child = tokens[position, :, None] == next_tokens
        is_supported = is_child.any(1)
        child_q = backup(is_child[is_supported], values[matching])
        q[position] = child_q.min(initial=values.mean())
        q[position, is_supported] = child_q
        matching = matching[next_tokens == path_token]
    return q


def compute_soft_maximum(mask: np.ndarray, values: Floats32, beta: float) -> Floats:
    """The backup of AWR: exp(`beta` * Q) is the mean weight of the token's replies."""
    highest = np.where(mask, values, -np.inf).max(1)
    weights = mask * np.exp(beta * (values - highest[:, None]).clip(max=0), dtype=np.float64)
    return highest + np.log(weights.sum(1) / mask.sum(1)) / beta


def compute_expectile(mask: np.ndarray, values: Floats32, expectile: float) -> Floats:
    """The backup of ILQL, by iteratively reweighted least squares."""
    result = mask @ values.astype(np.float64) / mask.sum(1)
    for _ in range(EXPECTILE_ITERATIONS):
        weights = mask * np.where(values > result[:, None], expectile, 1 - expectile)
        result = weights @ values / weights.sum(1)
    return result

from functools import partial

import numpy as np
import pytest

from gametape.methods.reply_trie import (
    compute_expectile,
    compute_soft_maximum,
    compute_token_values,
)


def test_each_token_is_valued_by_the_replies_that_continue_with_it():
    replies = [np.array(reply) for reply in ([1, 2], [1, 3], [4], [1])]
    values, tokens = np.array([0, -1, -0.2, -0.5], np.float32), np.array([[1, 4, 9], [2, 3, 9]])
    q = compute_token_values(replies, values, tokens, partial(compute_expectile, expectile=0.5))
    assert q == pytest.approx(np.array([[-0.5, -0.2, -0.5], [0, -1, -1]]))


@pytest.mark.parametrize("seed", range(5))
def test_backups_satisfy_their_definitions(seed):
    rng = np.random.default_rng(seed)
    values, mask = -rng.random(40, np.float32), rng.random((6, 40)) < 0.4
    mean_weights = mask @ np.exp(5 * values) / mask.sum(1)
    assert np.exp(5 * compute_soft_maximum(mask, values, 5)) == pytest.approx(mean_weights, 1e-4)
    assert np.isfinite(compute_soft_maximum(mask, 1000 * values, 1000)).all()
    errors = mask * (values - compute_expectile(mask, values, 0.97)[:, None])
    assert (np.where(errors > 0, 0.97, 0.03) * errors).sum(1) == pytest.approx(0, abs=1e-6)

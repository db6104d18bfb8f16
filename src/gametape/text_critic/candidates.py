"""Finds the replies that the logs support in each state."""

import numpy as np
from scipy import sparse

from gametape.arrays import Floats32, Ints
from gametape.text_critic.units import UnitCounts

MAX_POOL_SIZE, BATCH_SIZE, COMPONENT_COUNT = 4096, 2048, 16
RIDGE_PER_TURN = 0.01
# A state is similar to another within this multiple of the distance to its nearest states. A rare
# kind of state then takes no replies from other kinds.
RADIUS_FACTOR, RADIUS_NEIGHBOURS = 2.0, 32
# The improved policy's V is the mean Q of this fraction of a state's candidates, the best ones.
BEST_FRACTION = 0.1


def embed_states(counts: UnitCounts, cluster_count: int) -> Floats32:
    """Return vectors that are close if the logging policy replies similarly in their states.

    Only the reply's first `cluster_count` units count. The words after them are often copied from
    the state, and would group states by a name or a product.
    """
    blocks = [counts.observation, counts.context, counts.previous_reply, counts.depth]
    states = sparse.hstack([sparse.csr_array(block) for block in blocks], "csr", np.float64)
    gram = (states.T @ states).toarray() + RIDGE_PER_TURN * len(counts) * np.eye(states.shape[1])
    targets = (states.T @ counts.reply[:, :cluster_count]).toarray()
    predicted = states @ np.linalg.solve(gram, targets)
    predicted -= predicted.mean(0)
    components = np.linalg.eigh(predicted.T @ predicted).eigenvectors[:, -COMPONENT_COUNT:]
    return (predicted @ components).astype(np.float32)


def find_candidates(
    states: Floats32, count: int, rng: np.random.Generator, rows: Ints | None = None
) -> Ints:
    """Return the indices of up to `count` states near each of `states[rows]`, or each state.

    If fewer states are similar, they are repeated.
    """
    queries = states if rows is None else states[rows]
    pool = rng.permutation(len(states))[:MAX_POOL_SIZE]
    count, pool_states, batches = min(count, len(pool)), states[pool], []
    for batch in np.split(queries, range(BATCH_SIZE, len(queries), BATCH_SIZE)):
        squares = (pool_states**2).sum(1) - 2 * batch @ pool_states.T + (batch**2).sum(1)[:, None]
        nearest = np.argpartition(squares, count - 1)[:, :count]
        squares = np.take_along_axis(squares, nearest, 1).clip(min=0)
        order = squares.argsort(1)
        radii = np.take_along_axis(squares, order[:, [min(RADIUS_NEIGHBOURS, count) - 1]], 1)
        similar_counts = (squares <= RADIUS_FACTOR**2 * radii + 1e-6).sum(1, keepdims=True)
        columns = np.take_along_axis(order, np.arange(count) % similar_counts, 1)
        batches.append(pool[np.take_along_axis(nearest, columns, 1)])
    return np.concatenate(batches)

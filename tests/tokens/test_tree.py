from itertools import pairwise

import numpy as np
import pytest

from gametape.tokens.layout import Layout
from gametape.tokens.tree import PrefixTree, get_common_prefix_length


def create_random_tree(seed):
    rng = np.random.default_rng(seed)
    sequences = [rng.choice([0, 1, 256], rng.integers(1, 9)) for _ in range(rng.integers(1, 30))]
    return rng, sequences, *PrefixTree.from_sequences(sequences)


@pytest.mark.parametrize("seed", range(20))
def test_there_is_one_node_for_each_distinct_prefix(seed):
    _, sequences, tree, last_nodes = create_random_tree(seed)
    prefixes = list(map(tuple, tree.get_sequences(np.arange(len(tree)))))
    assert sorted(prefixes) == sorted({tuple(s[: i + 1]) for s in sequences for i in range(len(s))})
    assert [prefixes[node] for node in last_nodes] == list(map(tuple, sequences))


@pytest.mark.parametrize("seed", range(20))
def test_leaves_and_shared_lengths_are_those_of_the_paths(seed):
    rng, _, tree, _ = create_random_tree(seed)
    nodes = np.unique(rng.integers(len(tree), size=12))
    paths = [path.tolist() for path in tree.get_sequences(nodes)]
    assert tree.get_shared_lengths(nodes).tolist() == [
        get_common_prefix_length(*p) for p in pairwise(map(np.array, [[], *paths]))
    ]
    subtree_sizes = [sum(other[: len(path)] == path for other in paths) for path in paths]
    assert tree.get_leaves(nodes).tolist() == nodes[np.equal(subtree_sizes, 1)].tolist()


@pytest.mark.parametrize("prefix_trees", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_shards_are_balanced_by_token_count_not_row_count(seed, prefix_trees):
    rng = np.random.default_rng(seed)
    # The long sequences are adjacent in the tree, so equal row counts would be unbalanced.
    lengths = [*rng.integers(20, 30, 20), *rng.integers(3, 6, 60)]
    tree, last_nodes = PrefixTree.from_sequences(
        [[i, *rng.integers(9, size=n)] for i, n in enumerate(lengths)]
    )
    shards = Layout(prefix_trees, 64).split_shards(tree, last_nodes, 3)
    assert sorted(np.concatenate(shards)) == list(range(80))
    token_counts = [(tree.get_depths(last_nodes[shard]) + 1).sum() for shard in shards]
    assert np.abs(token_counts - np.mean(token_counts)).max() <= 30


@pytest.mark.parametrize("prefix_trees", [True, False])
@pytest.mark.parametrize("seed", range(20))
def test_a_node_attends_to_exactly_its_path_in_every_batch(seed, prefix_trees):
    rng, _, tree, _ = create_random_tree(seed)
    nodes = rng.integers(len(tree), size=25)
    layout = Layout(prefix_trees, max_tokens=12)
    batches = layout.split_batches(tree, nodes)
    assert sorted(np.concatenate(batches)) == list(range(25))
    for indices in batches:
        batch = layout.build_batch(tree, nodes[indices])
        assert batch.tokens.numel() <= 12
        for path, index in zip(
            tree.get_sequences(nodes[indices]), batch.output_indices.tolist(), strict=True
        ):
            row, column = divmod(index, batch.tokens.shape[1])
            visible = [j for j in range(column + 1) if batch.ends is None or column < batch.ends[j]]
            assert batch.tokens[row, visible].tolist() == path.tolist()
            assert batch.positions[row, visible].tolist() == list(range(len(path)))

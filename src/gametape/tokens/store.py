"""Stores a table of turns as memory-mapped files, so that the logs are tokenised only once."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

import numpy as np

from gametape.tokens.tree import PrefixTree
from gametape.tokens.turns import COLUMNS, Turns

TREE_COLUMNS = [field.name for field in fields(PrefixTree)]


def get_columns(turns: Turns) -> dict[str, np.ndarray]:
    tree_columns = {name: getattr(turns.tree, name) for name in TREE_COLUMNS}
    return tree_columns | {name: getattr(turns, name) for name in COLUMNS}


def build_turns(get_column: Callable[[str], np.ndarray]) -> Turns:
    tree = PrefixTree(*map(get_column, TREE_COLUMNS))
    return Turns(tree, truncation_counts={}, **{name: get_column(name) for name in COLUMNS})


def save_turns(directory: Path, turns: Turns) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, column in get_columns(turns).items():
        np.save(directory / f"{name}.npy", column)


def load_turns(directory: Path) -> Turns:
    return build_turns(lambda name: np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r")))

"""Collective operations for data-parallel training, in which every rank runs the same program.

All ranks must call the functions that gather, in the same order. Every function also works in a
single process that has no process group.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

T = TypeVar("T")
R = TypeVar("R")


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def gather_objects(value: T) -> list[T]:
    """Return the `value` of every rank, ordered by rank."""
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    dist.all_gather_object(values, value)
    return values


def map_across_ranks(
    process_batch: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]
) -> list[R]:
    """Return `process_batch(items)`, which has one result per item, computed in shards."""
    rank_items = items[get_rank() :: get_world_size()]
    shards = gather_objects(process_batch(rank_items) if rank_items else [])
    return [shards[i % len(shards)][i // len(shards)] for i in range(len(items))]


def compute_on_main_rank(compute_value: Callable[[], T]) -> T:
    """Return rank 0's result of `compute_value`, which must not gather, on every rank."""
    return map_across_ranks(lambda _: [compute_value()], [None])[0]


def seed_rank(*keys: int) -> None:
    """Seed torch's generators from `keys` and this process's rank."""
    seed = int(np.random.SeedSequence([*keys, get_rank()]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)  # `torch.manual_seed` takes longer than a small step
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def exit_secondary_ranks() -> None:
    """Destroy the process group, and exit on every rank except rank 0."""
    if dist.is_initialized():
        is_main_rank = get_rank() == 0
        gather_objects(None)
        dist.destroy_process_group()
        if not is_main_rank:
            sys.exit(0)

"""Optimiser steps: gradient accumulation, sharding across ranks and the learning rate schedule."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from accelerate import DistributedType, PartialState
from torch import Tensor

from gametape import distributed
from gametape.arrays import Ints
from gametape.errors import GametapeError
from gametape.training.engine import Engine, Loss
from gametape.training.objective import Objective
from gametape.training.optimizer import Optimizer

WARM_UP_FRACTION = 0.05


class Stepper:
    """Updates `objective` on the caller's batches, with a schedule of `step_count` steps."""

    def __init__(
        self,
        objective: Objective,
        phase: str,
        step_count: int,
        learning_rate: float,
        weight_decay: float = 0.0,
    ) -> None:
        self.objective, self.phase, self.completed_steps = objective, phase, 0
        self._step_count, self._peak_learning_rate = step_count, learning_rate
        self._engine = _create_engine(Optimizer(objective, weight_decay))

    def run_step(self, rows: Ints) -> dict[str, float]:
        """Apply one update on `rows`. Return the mean of each term before the update."""

        def apply_update(losses: Sequence[Loss]) -> None:
            if not self._engine.apply_update(losses):
                raise self._create_error("the loss or its gradient is not finite")

        schedule_factor = _compute_schedule_factor(self.completed_steps, self._step_count)
        self._engine.optimizer.set_learning_rate(self._peak_learning_rate * schedule_factor)
        self.completed_steps += 1
        terms = accumulate_terms(self.objective.train(), rows, apply_update)
        self.objective.eval()
        if not math.isfinite(terms["loss"]):
            raise self._create_error("the loss is not finite")
        self.objective.after_step(self.completed_steps)
        return terms

    def raise_on_failure(self, terms: Mapping[str, float]) -> None:
        """Raise `GametapeError` if the objective detects a failure in a step's `terms`."""
        if cause := self.objective.detect_failure(terms):
            raise self._create_error(cause)

    def state_dict(self) -> dict[str, Tensor]:
        moments = self._engine.get_moments() if self.completed_steps else {}
        return moments | {"done": torch.tensor(self.completed_steps)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.completed_steps = int(state["done"])
        if self.completed_steps:
            self._engine.load_moments(state, self.completed_steps)

    def close(self) -> None:
        self._engine.close()

    def _create_error(self, cause: str) -> GametapeError:
        return GametapeError(
            f"{self.phase}: {cause} at step {self.completed_steps}; lower learning_rate"
        )


def accumulate_terms(
    objective: Objective, rows: Ints, update: Callable[[Sequence[Loss]], None] | None = None
) -> dict[str, float]:
    """Return the mean of each term over `rows`. `update` receives one loss per micro-batch.

    Each rank computes its shard, one micro-batch at a time. Every loss is divided by the counts of
    the full batch, so the result does not depend on the sharding or the micro-batch size.
    """
    shard = rows
    if (world_size := distributed.get_world_size()) > 1:
        shard = objective.split_shards(rows, world_size)[distributed.get_rank()]
    has_rows = len(shard) > 0
    with torch.no_grad():
        shard = objective.prepare_shard(shard if has_rows else rows[:1])
    micro_batches = objective.split_micro_batches(shard) if has_rows else []
    shard_denominators = objective.get_denominators(shard) if has_rows else {}
    gathered = distributed.gather_objects((shard_denominators, len(micro_batches)))
    rank_denominators, micro_batch_counts = zip(*gathered, strict=True)
    denominators, means = _sum_by_key(rank_denominators), defaultdict[str, float](float)

    def compute_loss(batch: Ints, scale: float = 1.0) -> Tensor:
        sums = objective(batch).items()
        terms = {
            name: scale * total / denominators[name] for name, total in sums if denominators[name]
        }
        terms["loss"] = sum(weight * terms[name] for name, weight in objective.weights.items())
        for name, term in terms.items():
            means[name] += term.item()
        return terms["loss"]

    if update:
        # ZeRO communicates in every backward pass, so pad with zero losses to the same count.
        padding_losses = [partial(compute_loss, shard[:1], 0.0)] * (
            max(micro_batch_counts) - len(micro_batches)
        )
        update([*(partial(compute_loss, batch) for batch in micro_batches), *padding_losses])
    else:
        with torch.no_grad():
            for batch in micro_batches:
                compute_loss(batch)
    return dict(_sum_by_key(distributed.gather_objects(means)))


def _sum_by_key(mappings: Sequence[Mapping[str, float]]) -> Mapping[str, float]:
    total = Counter[str]()
    for mapping in mappings:
        total.update(mapping)
    return total


def _create_engine(optimizer: Optimizer) -> Engine:
    if PartialState().distributed_type == DistributedType.DEEPSPEED:
        from gametape.training.zero import ZeroEngine

        return ZeroEngine(optimizer)
    if distributed.get_world_size() > 1:
        raise GametapeError("training in several processes requires DeepSpeed; see docs/scale.md")
    return Engine(optimizer)


def _compute_schedule_factor(completed_steps: int, step_count: int) -> float:
    """Return the learning rate multiplier: linear warm-up, then linear decay to zero."""
    warm_up_steps = math.ceil(WARM_UP_FRACTION * step_count)
    return min(
        (completed_steps + 1) / warm_up_steps,
        (step_count - completed_steps) / (step_count - warm_up_steps + 1),
    )

"""Settings for a training phase, for distributed training and for checkpoints."""

import math
from typing import Literal, Self

from pydantic import (
    Field,
    FilePath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from gametape.settings import Settings

# To reach `min_steps`, a small dataset is trained for at most this multiple of `epochs`.
MAX_EPOCH_MULTIPLIER = 4


class FitSettings(Settings):
    epochs: PositiveFloat
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.0
    min_steps: PositiveInt = 1
    min_batch_size: PositiveInt = 1
    max_steps: NonNegativeInt | None = None
    checks: PositiveInt = 5
    tolerance: NonNegativeFloat = 0.03

    @property
    def skipped(self) -> bool:
        return self.max_steps == 0

    def plan_steps(self, example_count: int) -> tuple[int, int]:
        """Return the step count and the batch size for `example_count` examples.

        To reach `min_steps`, a small dataset first gets smaller batches, and then more epochs.
        """
        sample_count = self.epochs * example_count
        min_sample_count = self.min_steps * min(self.min_batch_size, self.batch_size)
        sample_count = min(max(sample_count, min_sample_count), MAX_EPOCH_MULTIPLIER * sample_count)
        batch_size = min(self.batch_size, example_count, math.ceil(sample_count / self.min_steps))
        step_count = math.ceil(sample_count / batch_size)
        return min(step_count, self.max_steps or step_count), batch_size


class DistributedSettings(Settings):
    processes: PositiveInt | Literal["auto"] = "auto"
    zero_stage: int = Field(default=2, ge=0, le=3)
    offload_optimizer: bool = False
    accelerate_config: FilePath | None = None
    deepspeed_config: FilePath | None = None

    @model_validator(mode="after")
    def _validate_offload(self) -> Self:
        if self.offload_optimizer and not self.zero_stage:
            raise ValueError("offload_optimizer needs a zero_stage of 1 or more")
        return self

    @property
    def needs_deepspeed(self) -> bool:
        """Whether DeepSpeed is required even with a single process."""
        return self.offload_optimizer or self.deepspeed_config is not None


class CheckpointSettings(Settings):
    minutes: NonNegativeFloat = 5.0

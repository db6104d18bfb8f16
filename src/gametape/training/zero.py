"""Optimiser updates with DeepSpeed ZeRO. Import it lazily: DeepSpeed takes seconds to load."""

import os
import sys
import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import deepspeed
import torch
from accelerate import Accelerator, DeepSpeedPlugin, InitProcessGroupKwargs
from deepspeed.utils import safe_get_full_optimizer_state, safe_set_full_optimizer_state
from torch import Tensor, nn
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from gametape import distributed
from gametape.errors import GametapeError
from gametape.training.engine import MAX_GRADIENT_NORM, Engine, Loss
from gametape.training.optimizer import Optimizer
from gametape.training.settings import DistributedSettings

# Any value above 1 makes DeepSpeed accumulate gradients. `sync_gradients` marks the end of a step.
ACCUMULATION_STEPS = 2
MOMENT_NAMES = ["exp_avg", "exp_avg_sq"]
# A rank may wait while another loads a model or writes a checkpoint.
PROCESS_GROUP_TIMEOUT = timedelta(hours=2)


def initialize_process_group(settings: DistributedSettings, rendezvous_uri: str) -> int:
    """Join the `torch.distributed` process group at `rendezvous_uri`. Return the ZeRO stage."""
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    # Otherwise DeepSpeed builds this op on first use, which needs a compiler and takes a minute.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    if backend == "nccl":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.distributed.init_process_group(
        backend, rendezvous_uri, PROCESS_GROUP_TIMEOUT, world_size, rank
    )
    # On the CPU, Accelerate assumes a single process unless it is given the backend.
    process_group_kwargs = InitProcessGroupKwargs(backend=backend, timeout=PROCESS_GROUP_TIMEOUT)
    plugin = _create_plugin(settings)
    Accelerator(
        mixed_precision="no", deepspeed_plugin=plugin, kwargs_handlers=[process_group_kwargs]
    )
    unset_hf_deepspeed_config()  # otherwise `transformers` shards every model that it loads
    return plugin.zero_stage


def _create_plugin(settings: DistributedSettings) -> DeepSpeedPlugin:
    offload_device = "cpu" if settings.offload_optimizer else "none"
    if settings.deepspeed_config:
        plugin_kwargs: dict[str, Any] = {"hf_ds_config": str(settings.deepspeed_config)}
    elif os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true":
        plugin_kwargs = {}  # use the DeepSpeed section of the Accelerate config
    else:
        plugin_kwargs = {
            "zero_stage": settings.zero_stage,
            "offload_optimizer_device": offload_device,
        }
    try:
        plugin = DeepSpeedPlugin(zero3_init_flag=False, **plugin_kwargs)
    except ValueError as error:
        raise GametapeError(f"distributed: {error}") from error

    config = plugin.deepspeed_config
    # These come from `params.yaml`, so that results do not depend on the distributed setup.
    for key in ("optimizer", "scheduler", "fp16", "bf16", "torch_autocast", "train_batch_size"):
        config.pop(key, None)
    config |= {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": ACCUMULATION_STEPS,
        "gradient_clipping": MAX_GRADIENT_NORM,
        "zero_force_ds_cpu_optimizer": False,
    }
    zero_config = config["zero_optimization"]
    # Accelerate derives "auto" sizes from a model config, which `_TrainableModule` does not have.
    for key in [
        key for key, value in zero_config.items() if value == "auto" and key.endswith("_size")
    ]:
        del zero_config[key]
    # Buckets are allocated in full, and the default of 2 GB is far larger than an adapter.
    zero_config.setdefault("reduce_bucket_size", 2**24)
    # Rollouts, held-out losses and Polyak updates read the weights without waiting for other ranks.
    zero_config["stage3_param_persistence_threshold"] = sys.maxsize
    return plugin


class ZeroEngine(Engine):
    """All ranks must pass the same number of losses to `apply_update`, which sums over ranks."""

    def __init__(self, optimizer: Optimizer) -> None:
        super().__init__(optimizer)
        self._zero_stage = self.accelerator.deepspeed_plugin.zero_stage
        if self._zero_stage and any(group["muon"] for group in optimizer.param_groups):
            raise GametapeError(
                f"distributed.zero_stage is {self._zero_stage}, but Muon requires 0; set it to 0, "
                "or change model.optimizer"
            )
        self._original_attributes = [dict(vars(parameter)) for parameter in self.parameters]
        self._module = _TrainableModule(self.parameters)
        self._engine, _ = self.accelerator.prepare(self._module, optimizer)
        if self._zero_stage == 3:
            self.parameters[0].all_gather(self.parameters)
        elif self._zero_stage:
            # DeepSpeed looks up all groups' moments once, after stepping only the first group.
            for shard in (p for group in optimizer.param_groups for p in group["params"]):
                moments = {name: torch.zeros_like(shard) for name in MOMENT_NAMES}
                optimizer.state[shard] = moments | {"step": shard.new_zeros(())}

    def apply_update(self, losses: Sequence[Loss]) -> bool:
        for i, loss in enumerate(losses, 1):
            self._module.loss = loss
            self.accelerator.sync_gradients = i == len(losses)  # the last pass also steps
            self.accelerator.backward(
                self._engine() * distributed.get_world_size() * ACCUMULATION_STEPS
            )
        # Not every ZeRO stage reports the gradient norm, so check the updated weights.
        return bool(nn.utils.get_total_norm(self.parameters).isfinite())

    def close(self) -> None:
        """Restore the parameters to ordinary tensors, for the next phase and for saving."""
        # They are views of one flat buffer, and stage 3 frees them when the engine is destroyed.
        values = [parameter.detach().clone() for parameter in self.parameters]
        self._engine.destroy()
        for parameter, value, attributes in zip(
            self.parameters, values, self._original_attributes, strict=True
        ):
            parameter.grad, parameter.data, parameter.__dict__ = None, value, attributes
        super().close()

    def _create_accelerator(self) -> Accelerator:
        return Accelerator(gradient_accumulation_steps=ACCUMULATION_STEPS)

    def _get_moment_names(self, parameter: Tensor) -> list[str]:
        return MOMENT_NAMES if self._zero_stage else super()._get_moment_names(parameter)

    def _get_moment(self, parameter: Tensor, name: str) -> Tensor:
        if not self._zero_stage:
            return super()._get_moment(parameter, name)
        return safe_get_full_optimizer_state(parameter, name)

    def _set_moment(self, parameter: Tensor, name: str, value: Tensor) -> None:
        if self._zero_stage:
            safe_set_full_optimizer_state(parameter, value, name)
        else:
            super()._set_moment(parameter, name, value)


class _TrainableModule(nn.Module):
    """Exposes only the trained parameters to DeepSpeed.

    It has no frozen base model, inactive adapter or target network, and no layers to hook.
    """

    loss: Loss

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        for i, parameter in enumerate(parameters):
            self.register_parameter(str(i), parameter)

    def forward(self) -> Tensor:
        return self.loss()

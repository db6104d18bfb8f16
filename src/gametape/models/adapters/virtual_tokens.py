"""Prefix tuning and prompt tuning."""

from typing import Any

import peft
from torch import Tensor, nn

from gametape.models.adapters.shared_base import PeftTuning
from gametape.models.loading.architectures import get_cache_argument, get_decoder


class VirtualTokens(PeftTuning):
    def activate_adapter(self, name: str) -> Any:
        self._peft_model.active_adapter = name
        return self.base_model

    def get_weights(self, name: str) -> nn.Module:
        return self._peft_model.prompt_encoder[name]


class PrefixTuning(VirtualTokens):
    """Learned keys and values in every layer of the decoder."""

    def create_adapter(self, name: str) -> None:
        super().create_adapter(name)
        # PEFT's N(0, 1) corrupts the base model's outputs, and its zeros get identical gradients.
        nn.init.normal_(self.get_weights(name).get_parameter("embedding.weight"), std=0.02)

    def create_prefix_cache(self, name: str, row_count: int) -> Any:
        self.activate_adapter(name)
        return self._peft_model.get_prompt(row_count)

    def _create_config(self) -> Any:
        return peft.PrefixTuningConfig(
            num_virtual_tokens=self.settings.virtual_token_count, task_type=self._task_type
        )


class PromptTuning(VirtualTokens):
    """Learned embeddings before the input."""

    def create_prefix_cache(self, name: str, row_count: int) -> Any:
        if self.base_model.config.is_encoder_decoder:
            return None
        # Under causal attention they attend only to each other, so all rows can share one pass.
        decoder = get_decoder(self.base_model)
        output = decoder(inputs_embeds=self.get_prompt_embeddings(name)[None], use_cache=True)
        cache = output[get_cache_argument(decoder)]
        cache.batch_repeat_interleave(row_count)
        return cache

    def get_prompt_embeddings(self, name: str) -> Tensor:
        dtype = self.base_model.get_input_embeddings().weight.dtype
        return self._peft_model.prompt_encoder[name].embedding.weight.to(dtype)

    def _create_config(self) -> Any:
        return peft.PromptTuningConfig(
            num_virtual_tokens=self.settings.virtual_token_count,
            prompt_tuning_init="SAMPLE_VOCAB",
            num_transformer_submodules=1,
            task_type=self._task_type,
        )

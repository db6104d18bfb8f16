"""Forward passes of the base model under an adapter."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gametape.arrays import Ints
from gametape.backends.protocol import ComputeBackend
from gametape.backends.selection import create_autocast
from gametape.models.adapters.handle import AdapterHandle
from gametape.models.adapters.store import AdapterStore
from gametape.models.loading.architectures import get_cache_argument, get_decoder
from gametape.models.settings import ModelSettings
from gametape.models.vocabulary import Vocabulary
from gametape.tokens.chat import DECODER_START
from gametape.tokens.layout import Layout, Padded
from gametape.tokens.tree import PrefixTree


@dataclass(frozen=True)
class EncoderOutput:
    hidden_states: Tensor
    mask: Tensor


class ModelRunner:
    def __init__(
        self,
        settings: ModelSettings,
        adapters: AdapterStore,
        backend: ComputeBackend,
        layout: Layout,
    ) -> None:
        self.layout, self.dtype = layout, backend.select_dtype(settings.precision)
        self._settings, self._adapters, self._backend = settings, adapters, backend
        self._device = backend.device
        self._cache_argument: str | None = None

    def create_autocast(self) -> torch.autocast:
        return create_autocast(self._device, self.dtype)

    def get_vocabulary(self, adapter: AdapterHandle) -> Vocabulary:
        return Vocabulary(self._adapters.activate_adapter(adapter), self.dtype, self._backend)

    def compute_hidden_states(
        self, adapter: AdapterHandle, tree: PrefixTree, nodes: Ints
    ) -> Tensor:
        """Return the final hidden state at each of `nodes`, from one forward pass."""
        hidden_states, output_indices = self.run_tree(adapter, tree, nodes)
        return hidden_states.index_select(0, output_indices)

    def run_tree(
        self, adapter: AdapterHandle, tree: PrefixTree, nodes: Ints, cache: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Return all hidden states of the pass, and the indices of `nodes` among them.

        An empty `cache` receives the keys and values.
        """
        batch = self.layout.build_batch(tree, nodes)
        encoder_output = self.run_encoder(adapter, batch.source) if batch.source else None
        if batch.ends is None:
            attention = self.build_padding_inputs(torch.ones_like(batch.tokens), encoder_output)
        else:
            batch, attention = self._backend.build_attention_inputs(
                batch, self._settings.virtual_token_count, self.dtype
            )
        hidden_states, _ = self.run_decoder(
            adapter,
            batch.tokens,
            batch.positions,
            attention,
            encoder_output,
            cache=cache,
            use_cache=cache is not None,
        )
        return hidden_states.flatten(0, 1), batch.output_indices.to(self._device)

    def run_encoder(self, adapter: AdapterHandle, source: Padded) -> EncoderOutput:
        encoder = self._adapters.activate_adapter(adapter).get_encoder()
        embeddings = encoder.get_input_embeddings()(source.tokens.to(self._device))
        mask = source.mask.to(self._device)
        if (prompt := self._adapters.get_prompt_embeddings(adapter)) is not None:
            embeddings = torch.cat([prompt.expand(len(mask), -1, -1), embeddings], 1)
            mask = nn.functional.pad(mask, (len(prompt), 0), value=1)
        with self.create_autocast():
            return EncoderOutput(encoder(inputs_embeds=embeddings, attention_mask=mask)[0], mask)

    def build_padding_inputs(
        self, mask: Tensor, encoder_output: EncoderOutput | None
    ) -> dict[str, Any]:
        """Return the attention arguments of causal rows. `mask` is 0 for padding."""
        prompt_in_encoder = encoder_output and self._settings.tuning == "prompt"
        prefix_length = 0 if prompt_in_encoder else self._settings.virtual_token_count
        mask = nn.functional.pad(mask.to(self._device), (prefix_length, 0), value=1)
        return {"attention_mask": mask}

    def run_decoder(
        self,
        adapter: AdapterHandle,
        tokens: Tensor,
        positions: Tensor,
        attention: dict[str, Any],
        encoder_output: EncoderOutput | None,
        *,
        cache: Any = None,
        use_cache: bool = False,
    ) -> tuple[Tensor, Any]:
        """Return the hidden states of `tokens`, which follow `cache`, and the extended cache."""
        model, tokens = self._adapters.activate_adapter(adapter), tokens.to(self._device)
        decoder = get_decoder(model)
        cache_argument = self._cache_argument = self._cache_argument or get_cache_argument(decoder)
        if encoder_output:
            tokens = tokens.masked_fill(
                tokens == DECODER_START, model.config.decoder_start_token_id
            )
            inputs = {
                "encoder_hidden_states": encoder_output.hidden_states,
                "encoder_attention_mask": encoder_output.mask,
            }
        else:
            positions = positions.to(self._device) + self._settings.virtual_token_count
            inputs = {"position_ids": positions}
        with self.create_autocast():
            if cache is None:
                cache = self._adapters.create_prefix_cache(adapter, len(tokens))
            inputs[cache_argument] = cache
            output = decoder(input_ids=tokens, use_cache=use_cache, **attention, **inputs)
        return output.last_hidden_state, output.get(cache_argument)

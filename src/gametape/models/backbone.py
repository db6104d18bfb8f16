"""The facade over one base model: its chat format, loader, adapters and runner."""

import torch
from accelerate import PartialState

from gametape.backends.selection import select_backend
from gametape.errors import GametapeError
from gametape.models.adapters.store import AdapterStore
from gametape.models.loading.architectures import has_full_attention, supports_prefix_trees
from gametape.models.loading.hub import pin_revision
from gametape.models.loading.loader import BaseModelLoader
from gametape.models.loading.tokenizer import load_chat_format
from gametape.models.runner import ModelRunner
from gametape.models.settings import ModelSettings
from gametape.tokens.layout import Layout


class Backbone:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = pin_revision(settings)
        self.device: torch.device = PartialState().device
        self.chat, self.config = load_chat_format(self.settings)
        text_config = self.config.get_text_config()
        self.width: int = text_config.hidden_size

        max_length = settings.virtual_token_count + self.chat.max_tokens
        if settings.virtual_token_count and not has_full_attention(text_config, max_length):
            limit = text_config.sliding_window - settings.virtual_token_count
            raise GametapeError(
                "model.tuning: the model's sliding window would exclude the virtual tokens; "
                f"set model.max_tokens to {limit} or less"
            )
        backend = select_backend(self.device)
        prefix_trees = supports_prefix_trees(text_config, max_length)
        layout = Layout(prefix_trees, settings.micro_batch_tokens, backend.prefers_causal_rows)
        self.loader = BaseModelLoader(self.settings, self.config, backend, prefix_trees)
        self.adapters = AdapterStore(self.loader)
        self.runner = ModelRunner(self.settings, self.adapters, backend, layout)
        self.dtype = self.runner.dtype

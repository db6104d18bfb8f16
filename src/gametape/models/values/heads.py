"""Small value heads on the critic's hidden states. They stay in fp32."""

import copy
import json
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from gametape.backends.selection import apply_linear
from gametape.errors import GametapeError
from gametape.models.values.normalization import Standardizer, Whitener

HEADS_FILE = "heads.safetensors"


class Ensemble(nn.Module):
    """Independent two-layer MLPs that map [rows, input_size] to [count, rows, output_size]."""

    def __init__(self, count: int, input_size: int, hidden_size: int, output_size: int) -> None:
        super().__init__()
        self.first = nn.Linear(input_size, count * hidden_size)
        self.weight = nn.Parameter(torch.zeros(count, hidden_size, output_size))
        self.bias = nn.Parameter(torch.zeros(count, 1, output_size))

    def forward(self, x: Tensor) -> Tensor:
        activations = nn.functional.gelu(apply_linear(x, self.first.weight, self.first.bias))
        activations = activations.unflatten(1, self.weight.shape[:2])
        return torch.baddbmm(self.bias, activations.transpose(0, 1), self.weight)


class Heads(nn.Module):
    """Values are initialised to `offset`, the mean return, for invariance to reward shifts."""

    offset: Tensor
    unit: Tensor
    """The reward that corresponds to a value of 1."""

    def __init__(self, **shape: int) -> None:
        super().__init__()
        self._shape = shape
        self.state_norm = (Whitener if self.whiten else Standardizer)(shape["width"])
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("unit", torch.ones(()))

    @property
    def hidden(self) -> int:
        return self._shape["hidden"]

    @property
    def whiten(self) -> bool:
        return bool(self._shape.get("whiten"))

    def initialize_scale(self, mean_return: float, unit: float) -> None:
        self.offset.fill_(mean_return)
        self.unit.fill_(unit)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(self.state_dict(), path, metadata={"shape": json.dumps(self._shape)})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                heads = cls(**json.loads(file.metadata()["shape"]))
            heads.load_state_dict(load_file(path))
        except (OSError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
            raise GametapeError(f"{path}: cannot load {cls.__name__}: {error}") from error
        return heads.requires_grad_(False)


class TurnHeads(Heads):
    """Twin V heads on a prompt's last token, and twin Q heads on its reply's last token."""

    def __init__(
        self, width: int, hidden: int, whiten: bool = False, pooled_tokens: int = 0
    ) -> None:
        super().__init__(width=width, hidden=hidden, whiten=whiten, pooled_tokens=pooled_tokens)
        self.pooled_tokens = pooled_tokens
        """The setting of the feature extractor that these heads were trained with."""
        self.reply_norm = type(self.state_norm)(width)
        self.q_net = Ensemble(2, 2 * width, hidden, 1)
        self.v_net = Ensemble(2, width, hidden, 1)

    def compute_q(self, state: Tensor, reply: Tensor) -> Tensor:
        features = torch.cat([self.state_norm(state), self.reply_norm(reply)], 1)
        return self.offset + self.q_net(features)[..., 0]

    def compute_v(self, state: Tensor) -> Tensor:
        return self.offset + self.v_net(self.state_norm(state))[..., 0]

    def compute_advantage(self, state: Tensor, reply: Tensor) -> Tensor:
        return self.compute_q(state, reply).amin(0) - self.compute_v(state).amin(0)


class TokenHeads(Heads):
    """V of a state, and Q of a next token as a low-rank dot product with the token's embedding.

    No parameter's size depends on the vocabulary size.
    """

    def __init__(
        self, width: int, hidden: int, rank: int, q_heads: int, whiten: bool = False
    ) -> None:
        super().__init__(width=width, hidden=hidden, rank=rank, q_heads=q_heads, whiten=whiten)
        self.token_norm = Standardizer(width)
        self.q_net = Ensemble(q_heads, width, hidden, 1 + rank)
        self.token_net = nn.Linear(width, q_heads * rank, bias=False)
        self.v_net = Ensemble(1, width, hidden, 1)

    def compute_q(self, state: Tensor, tokens: Tensor, embeddings: Tensor) -> Tensor:
        """Return Q with shape [heads, states, k], for k `tokens` per state.

        `embeddings` are the base model's output embeddings.
        """
        output = self.q_net(self.state_norm(state))
        state_term, query = output[..., :1], output[..., 1:]
        unique_tokens, inverse = tokens.to(embeddings.device).unique(return_inverse=True)
        token_features = self.token_norm(embeddings.index_select(0, unique_tokens))
        keys = apply_linear(token_features, self.token_net.weight)
        keys = nn.functional.embedding(inverse, keys).unflatten(-1, (len(query), -1))
        scores = (keys.permute(2, 0, 1, 3) * query[:, :, None]).sum(-1)
        return self.offset + state_term + scores / query.shape[-1] ** 0.5

    def compute_v(self, state: Tensor) -> Tensor:
        return self.offset + self.v_net(self.state_norm(state))[..., 0]

    def compute_advantage(self, state: Tensor, tokens: Tensor, embeddings: Tensor) -> Tensor:
        return self.compute_q(state, tokens, embeddings).amin(0) - self.compute_v(state)[0, :, None]


def create_target(heads: Heads) -> Heads:
    """Copy `heads` into buffers, which no optimiser updates and no engine casts to bf16."""
    target = copy.deepcopy(heads)
    for module in target.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            delattr(module, name)
            module.register_buffer(name, parameter.detach())
    return target


@torch.no_grad()
def apply_polyak_update(target: Heads, heads: Heads, rate: float) -> None:
    """Move `target` towards `heads` by the fraction `rate`, in place."""
    for name, parameter in heads.named_parameters():
        target.get_buffer(name).lerp_(parameter, rate)

"""Computes next-token distributions from hidden states, in chunks that bound memory use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gametape.backends.protocol import ComputeBackend
from gametape.backends.selection import create_autocast

LogitsObserver = Callable[[Tensor], None]
"""Receives the logits of each chunk, so that the caller need not compute them again."""


class Vocabulary:
    """The output projection of one model. All results except raw logits are in fp32."""

    def __init__(self, model: Any, dtype: torch.dtype, backend: ComputeBackend) -> None:
        self._backend, self._dtype = backend, dtype
        self._projection, config = model.get_output_embeddings(), model.config
        vocabulary_size, width = self.embeddings.shape
        self._soft_cap = getattr(config, "final_logit_softcapping", None)
        self._scale = (
            (width**-0.5 if getattr(config, "scale_decoder_outputs", False) else 1)
            * (getattr(config, "logit_scale", None) or 1)
            / (getattr(config, "logits_scaling", None) or 1)
        )
        self._chunk_size = max(1, backend.logits_chunk_bytes // (vocabulary_size * dtype.itemsize))

    @property
    def embeddings(self) -> Tensor:
        return self._projection.weight.detach()

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        """Return the logits in the compute dtype, or in fp32 if the model soft-caps them."""
        with create_autocast(hidden_states.device, self._dtype):
            logits = self._projection(hidden_states * self._scale)
        if self._soft_cap:
            return self._soft_cap * torch.tanh(logits.float() / self._soft_cap)
        return logits

    def compute_log_probs(self, hidden_states: Tensor) -> Tensor:
        """Return the distribution over the full vocabulary at each state."""
        return self.compute_logits(hidden_states).float().log_softmax(-1)

    def gather_log_probs(
        self,
        hidden_states: Tensor,
        rows: Tensor,
        tokens: Tensor,
        observer: LogitsObserver | None = None,
    ) -> Tensor:
        """Return, for each i, the log-probabilities of `tokens[i]` at `hidden_states[rows[i]]`."""
        rows, tokens = rows.to(hidden_states.device), tokens.to(hidden_states.device)
        log_probs = torch.zeros(tokens.shape, device=hidden_states.device)
        analytic_gradient = not (self._soft_cap or self._projection.weight.requires_grad)
        for chunk_index, chunk in enumerate(hidden_states.split(self._chunk_size)):
            in_chunk = rows // self._chunk_size == chunk_index
            arguments = chunk, rows[in_chunk] % self._chunk_size, tokens[in_chunk]
            if analytic_gradient or observer:
                logits = self.compute_logits(chunk.detach()).detach()
            if observer:
                observer(logits)
            # Recomputing the logits in the backward pass keeps only one chunk of them in memory.
            log_probs[in_chunk] = (
                self._gather_with_analytic_gradient(logits, *arguments)
                if analytic_gradient
                else checkpoint(self._gather_with_autograd, *arguments, use_reentrant=False)
            )
        return log_probs

    def compute_entropy(self, hidden_states: Tensor) -> Tensor:
        def compute_chunk_entropy(chunk: Tensor) -> Tensor:
            log_probs = self.compute_log_probs(chunk)
            return -(log_probs.exp() * log_probs).sum(-1)

        chunks = hidden_states.split(self._chunk_size)
        return torch.cat(
            [checkpoint(compute_chunk_entropy, chunk, use_reentrant=False) for chunk in chunks]
        )

    @torch.no_grad()
    def get_top_k(self, hidden_states: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities and the ids of the `k` most probable tokens."""
        log_probs, tokens = [], []
        for logits in map(self.compute_logits, hidden_states.split(self._chunk_size)):
            top_logits, top_tokens = logits.topk(min(k, logits.shape[1]))
            log_normalizer = _compute_logsumexp(logits, top_logits[:, :1], top_tokens[:, :1])
            log_probs.append(top_logits - log_normalizer)
            tokens.append(top_tokens)
        return torch.cat(log_probs), torch.cat(tokens)

    def _gather_with_autograd(self, hidden_states: Tensor, rows: Tensor, tokens: Tensor) -> Tensor:
        return self.compute_log_probs(hidden_states)[rows[:, None], tokens]

    def _gather_with_analytic_gradient(
        self, logits: Tensor, hidden_states: Tensor, rows: Tensor, tokens: Tensor
    ) -> Tensor:
        """Gather from a frozen linear projection, saving no logits for the backward pass.

        The gradient of a log-probability is the token's embedding minus the expected embedding.
        """
        with torch.no_grad():
            fp32_tokens = tokens.new_zeros(len(hidden_states))
            fp32_tokens.scatter_reduce_(0, rows, tokens[:, 0], "amax")
            token_logits, max_logits = logits[rows[:, None], tokens], logits.amax(1, keepdim=True)
            fp32_token_logits = logits.gather(1, fp32_tokens[:, None])
            log_normalizer = _compute_logsumexp(logits, max_logits, fp32_tokens[:, None])
            log_probs = token_logits - log_normalizer[rows]
            if not hidden_states.requires_grad:
                return log_probs
            embeddings, weights = self.embeddings, logits  # `logits` has been exponentiated
            expected = self._backend.apply_linear(weights, embeddings.to(weights.dtype).T)
            expected = expected * (max_logits - log_normalizer).exp()
            expected += embeddings[fp32_tokens] * (fp32_token_logits - log_normalizer).exp()
            gradient = (embeddings[tokens] - expected[rows, None]) * self._scale
        # This term is zero, and gives autograd the gradient.
        delta = (hidden_states - hidden_states.detach()).float().index_select(0, rows)
        return log_probs + (delta[:, None] * gradient).sum(-1)


def _compute_logsumexp(logits: Tensor, max_logits: Tensor, fp32_tokens: Tensor) -> Tensor:
    """Return each row's logsumexp, and overwrite `logits` with `exp(logits - max_logits)`.

    The term of each row's token in `fp32_tokens` is set to 0 there and added in fp32. In bf16, a
    probability near 1 would round away all other terms.
    """
    token_logits = logits.gather(1, fp32_tokens).float()
    rows = torch.arange(len(fp32_tokens), device=fp32_tokens.device)
    logits.sub_(max_logits).exp_()[rows, fp32_tokens[:, 0]] = 0
    return max_logits + (logits.sum(1, keepdim=True) + (token_logits - max_logits).exp()).log()

"""Model outputs on one fixed turn (the probe), for comparing a reloaded policy with the trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor

from gametape.episode import Conversation
from gametape.errors import GametapeError
from gametape.models.adapters.handle import POLICY, AdapterHandle
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.models.loading.architectures import get_model_class
from gametape.models.values.guidance import Guide
from gametape.tokens.tokenization import tokenize_replies
from gametape.tokens.turns import Turns

PROBE_FILE = "probe.safetensors"
PROBE_TOP_K = 8
# The allowed mean absolute difference: if both models ran in fp32, and if either ran in bf16.
FP32_TOLERANCE, BF16_TOLERANCE = 0.01, 0.25
# Fixed text, so that no logged conversation is stored with a model.
_PROMPT, _REPLY = Conversation([{"role": "user", "content": "Hello?"}]), "Yes, I can help."


@torch.no_grad()
def probe_policy(backbone: Backbone, adapter: AdapterHandle) -> tuple[Tensor, Tensor]:
    """Return the top-k log-probabilities and token ids at each position of the reply."""
    hidden_states = _compute_hidden_states(backbone, adapter)
    return backbone.runner.get_vocabulary(adapter).get_top_k(hidden_states, PROBE_TOP_K)


@torch.no_grad()
def probe_adapter(backbone: Backbone, adapter: AdapterHandle, tokens: Tensor) -> Tensor:
    """Return the log-probabilities of `tokens` along the reply, from the training kernels."""
    hidden_states = _compute_hidden_states(backbone, adapter)
    log_probs = backbone.runner.get_vocabulary(adapter).compute_log_probs(hidden_states)
    return log_probs.gather(1, tokens)


@torch.no_grad()
def probe_values(
    backbone: Backbone, values: Critic | Guide | None, tokens: Tensor
) -> dict[str, Tensor]:
    if values is None:
        return {}
    if isinstance(values, Critic):
        return {"values": torch.cat(values.evaluate_turns(_create_probe_turn(backbone)))}
    log_probs = probe_adapter(backbone, values.proposal_adapter, tokens)
    critic = values.critic_adapter
    critic_states = _compute_hidden_states(backbone, critic)
    embeddings = backbone.runner.get_vocabulary(critic).embeddings
    return {
        "steered_log_probs": log_probs,
        "advantages": values.heads.compute_advantage(critic_states, tokens, embeddings),
    }


def probe_model(model: Any, backbone: Backbone, tokens: Tensor) -> Tensor:
    """Return the log-probabilities of `tokens` along the reply, from `model.forward`."""
    turn = _create_probe_turn(backbone)
    input_ids = torch.from_numpy(turn.tree.token).long()[None].to(model.device)
    start = int(turn.state[0])
    with backbone.runner.create_autocast():
        if backbone.chat.encoder_decoder:
            output = model(input_ids=input_ids[:, :start], labels=input_ids[:, start + 1 :])
            logits = output.logits[0]
        else:
            logits = model(input_ids=input_ids).logits[0, start - input_ids.shape[1] : -1]
    return logits.float().log_softmax(-1).gather(1, tokens.to(model.device))


@torch.no_grad()
def probe_reloaded_policy(
    backbone: Backbone,
    adapter_directory: Path,
    expected: Tensor,
    tokens: Tensor,
    reduced_precision: bool,
) -> Tensor:
    """Return the saved policy's log-probabilities of `tokens`, to compare with `expected`."""
    with _load_with_peft(backbone, adapter_directory) as model:
        log_probs = probe_model(model, backbone, tokens)
    if reduced_precision and _compute_mean_error(log_probs, expected) > BF16_TOLERANCE:
        # bf16 rounding alone can separate PEFT's kernels from the training kernels by this much.
        # Compare the two in fp32, and compare the probe with the kernels that computed it.
        _compare_kernels_in_fp32(backbone, adapter_directory)
        adapter = backbone.adapters.load_adapter(POLICY, adapter_directory)
        return probe_adapter(backbone, adapter, tokens)
    return log_probs


def check_outputs_match(
    actual: Tensor, expected: Tensor, reduced_precision: bool, description: str
) -> float:
    """Return the mean absolute difference, or raise if it exceeds the tolerance."""
    error = _compute_mean_error(actual, expected)
    tolerance = BF16_TOLERANCE if reduced_precision else FP32_TOLERANCE
    if not error <= tolerance:
        raise GametapeError(
            f"{description} differ from the trained policy's by {error:.3g} on average, and the "
            f"tolerance is {tolerance}; nothing was exported"
        )
    return error


def _compute_mean_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.cpu() - expected.cpu()).abs().mean())


def _compare_kernels_in_fp32(backbone: Backbone, adapter_directory: Path) -> None:
    """Raise unless PEFT and the training kernels give the same outputs in fp32."""
    settings = backbone.settings.model_copy(update={"precision": "fp32"})
    trained = Backbone(settings)
    adapter = trained.adapters.load_adapter(POLICY, adapter_directory)
    expected, tokens = probe_policy(trained, adapter)
    del trained, adapter  # PEFT needs a base model that has no adapter yet
    reloaded = Backbone(settings)
    with _load_with_peft(reloaded, adapter_directory) as model:
        actual = probe_model(model, reloaded, tokens)
    check_outputs_match(actual, expected, False, f"{adapter_directory}: the fp32 log_probs")


@contextmanager
def _load_with_peft(backbone: Backbone, adapter_directory: Path) -> Iterator[Any]:
    """Load as users do, with `transformers` and `peft`, but reuse the base model in memory."""
    if (base_model := backbone.adapters.base_model) is None:
        model_class = get_model_class(backbone.config)
        yield model_class.from_pretrained(adapter_directory).to(backbone.device)
        return
    model = peft.PeftModel.from_pretrained(base_model, adapter_directory)
    yield model
    if backbone.settings.tuning == "lora":
        model.unload()


def _create_probe_turn(backbone: Backbone) -> Turns:
    return tokenize_replies([_PROMPT], [_REPLY], backbone.chat)


def _compute_hidden_states(backbone: Backbone, adapter: AdapterHandle) -> Tensor:
    turn = _create_probe_turn(backbone)
    states = turn.get_actions(turn.rows).state
    return backbone.runner.compute_hidden_states(adapter, turn.tree, states)

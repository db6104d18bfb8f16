"""Every backend, on each available device, matches the reference backend on the CPU."""

import random
from types import SimpleNamespace

import pytest
import torch

from gametape.backends.reference import ReferenceBackend
from gametape.backends.selection import select_backend
from gametape.models.adapters.handle import POLICY
from gametape.models.values.features import LiveFeatures
from tests.support import (
    compute_gradient,
    compute_relative_error,
    create_model_policy,
    create_turns,
    generate_random_episodes,
)

EPISODES = generate_random_episodes(random.Random(0), 8)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("micro_batch_tokens", [1, 1024])
@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {}),
        ("llama", {"quantization": "nf4"}),
        ("llama", {"quantization": "nf4", "activation_checkpointing": True}),
        ("llama", {"tuning": "prefix"}),
        ("gpt2", {"tuning": "full"}),
        ("bloom", {}),
        ("t5", {}),
    ],
)
def test_outputs_gradients_and_replies_match_the_reference(
    make_backbone,
    model_directory,
    monkeypatch,
    tmp_path,
    device,
    micro_batch_tokens,
    architecture,
    settings,
):
    def create_backbone(device, create_backend, adapters):
        state = SimpleNamespace(device=torch.device(device))
        monkeypatch.setattr("gametape.models.backbone.PartialState", lambda: state)
        monkeypatch.setattr("gametape.models.backbone.select_backend", create_backend)
        return make_backbone(
            model_directory(architecture),
            adapters=adapters,
            micro_batch_tokens=micro_batch_tokens,
            **settings,
        )

    def compute_outputs(backbone):
        policy, turns = backbone.adapters.get_handle(POLICY), create_turns(EPISODES, backbone.chat)
        weights = backbone.adapters.unfreeze_adapter(policy)
        features = LiveFeatures(backbone, policy, turns.tree)
        log_probs = torch.cat(
            [
                features.compute_action_log_probs(turns.get_actions(rows))
                for rows in features.split_batches(turns.last)
            ]
        )
        conversations = [episode.get_conversation_before(1) for episode in EPISODES]
        replies = create_model_policy(backbone, max_new_tokens=3).reply(conversations)
        return (
            log_probs.detach().cpu().sort()[0],
            compute_gradient(weights, log_probs.sum()).cpu(),
            replies,
        )

    reference = create_backbone("cpu", ReferenceBackend, adapters=True)
    reference.adapters.save_adapter(reference.adapters.get_handle(POLICY), tmp_path)
    backbone = create_backbone(device, select_backend, adapters=False)
    backbone.adapters.load_adapter(POLICY, tmp_path)
    actual, expected = compute_outputs(backbone), compute_outputs(reference)
    # The CPU and CUDA kernels of bitsandbytes round the block scales differently.
    tolerance = 0.05 if device != "cpu" and "quantization" in settings else 1e-4
    assert compute_relative_error(actual[0], expected[0]) < tolerance
    assert compute_relative_error(actual[1], expected[1]) < tolerance
    assert actual[2] == expected[2]

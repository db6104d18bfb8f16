"""Saves a policy at the end of training, with sample outputs that its export must reproduce."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from gametape.export.log_samples import compute_max_repetitions, save_prompts
from gametape.export.manifest import ADAPTER, CLONE_ADAPTER, Manifest
from gametape.export.verification import PROBE_FILE, probe_policy, probe_values
from gametape.models.adapters.handle import POLICY
from gametape.models.backbone import Backbone
from gametape.models.critic import Critic
from gametape.models.values.feature_extractors import CRITIC_DIRECTORY, FunctionFeatureExtractor
from gametape.models.values.guidance import Guide
from gametape.models.values.heads import HEADS_FILE
from gametape.tokens.turns import Turns


def save_training_output(
    directory: Path,
    method: str,
    backbone: Backbone,
    turns: Turns,
    values: Critic | Guide | None = None,
    *,
    best_of: int | None = None,
    role: str | None = None,
) -> None:
    adapters, guide = backbone.adapters, values if isinstance(values, Guide) else None
    policy = adapters.get_handle(POLICY)
    adapters.save_adapter(policy, directory / ADAPTER)
    if isinstance(values, Critic):
        values.save(directory)
        if isinstance(values.reader, FunctionFeatureExtractor):
            values = None  # an export references no user code, so it cannot run this critic
    elif guide:
        guide.heads.save(directory / HEADS_FILE)
        adapters.save_adapter(guide.critic_adapter, directory / CRITIC_DIRECTORY)
        if not guide.shared_trunk:
            adapters.save_adapter(guide.proposal_adapter, directory / CLONE_ADAPTER)
    Manifest(
        method=method,
        model=backbone.settings,
        longest_reply=turns.longest_reply,
        guidance=guide.settings if guide else None,
        shared_trunk=bool(guide and guide.shared_trunk),
        best_of=best_of,
        role=role,
        max_repetitions=compute_max_repetitions(turns),
    ).save(directory)
    save_prompts(directory, turns)

    log_probs, tokens = probe_policy(backbone, policy)
    probe = {"log_probs": log_probs, **probe_values(backbone, values, tokens)}
    reduced_precision = torch.tensor(backbone.dtype != torch.float32)
    save_file(probe | {"tokens": tokens, "rounded": reduced_precision}, directory / PROBE_FILE)

"""Distillation of guided decoding into a standalone adapter."""

import numpy as np
import torch

from gametape.arrays import Floats
from gametape.methods.imitation import Imitation, Teacher, create_weighted_examples, fit_imitation
from gametape.methods.job import Job
from gametape.methods.state_weighting import normalize_preference
from gametape.methods.token_features import TokenFeatures
from gametape.models.adapters.handle import POLICY
from gametape.models.values.features import FeatureTable
from gametape.models.values.guidance import Guide
from gametape.training.settings import FitSettings

MAX_PREFERENCE = 1000


def distil_guide(job: Job, guide: Guide, features: TokenFeatures, settings: FitSettings) -> None:
    """Train the policy adapter, from the proposal adapter of `guide`, to match guided decoding."""
    job.backbone.adapters.copy_adapter(guide.proposal_adapter.name, POLICY)
    teacher, turns = _create_teacher(guide, features), features.turns
    preference = normalize_preference(turns, _compute_preference(teacher, features))
    # Every logged reply has teacher targets, but those that the teacher would generate matter most.
    examples = create_weighted_examples(turns, (1 + preference) / 2, preference)
    fit_imitation(job, Imitation(job.backbone, turns, *examples, teacher), settings)


def _create_teacher(guide: Guide, features: TokenFeatures) -> Teacher:
    states = features.top_tokens.nodes
    batches = (states[indices] for indices in features.hidden_states.split_batches(states))
    log_probs = [
        guide.compute_log_probs(
            features.top_log_probs(batch),
            features.top_tokens(batch),
            features.hidden_states(batch),
            features.embeddings,
        )
        for batch in batches
    ]
    return Teacher(features.top_tokens, FeatureTable(states, torch.cat(log_probs).exp()))


def _compute_preference(teacher: Teacher, features: TokenFeatures) -> Floats:
    """Return each logged reply's probability ratio of teacher to clone, at most MAX_PREFERENCE."""
    actions = features.actions
    is_logged = teacher.tokens(actions.state) == torch.from_numpy(actions.token)[:, None]
    ratio = teacher.probs(actions.state) / features.top_log_probs(actions.state).exp()
    log_ratio = ratio.where(is_logged, 0).sum(1).nan_to_num().log().double().numpy()
    return np.exp(np.bincount(actions.turn, log_ratio).clip(max=np.log(MAX_PREFERENCE)))

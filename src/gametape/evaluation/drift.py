"""The KL divergence of a policy adapter from the clone of the logs."""

import numpy as np
import torch

from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.values.features import LiveFeatures
from gametape.tokens.turns import Turns

MAX_TURNS, BATCH_SIZE = 128, 128


class Drift:
    """KL from the reference adapter, in nats per token, along a sample of the logged replies."""

    def __init__(self, backbone: Backbone, turns: Turns) -> None:
        rows = np.random.default_rng(0).permutation(len(turns))[:MAX_TURNS]
        self._states, self._counts = np.unique(turns.get_actions(rows).state, return_counts=True)
        self._backbone, self._tree = backbone, turns.tree
        self._clone = LiveFeatures(backbone, backbone.adapters.get_handle(REFERENCE), turns.tree)
        self._hidden = self._clone.cache_features(self._states).values

    @torch.no_grad()
    def measure_divergence(self) -> float:
        """Return the divergence of the backbone's current policy adapter."""
        policy, device = (
            LiveFeatures(self._backbone, self._backbone.adapters.get_handle(POLICY), self._tree),
            self._backbone.device,
        )
        hidden, divergences = policy.cache_features(self._states).values, []
        for policy_states, clone_states in zip(
            *(h.split(BATCH_SIZE) for h in (hidden, self._hidden)), strict=True
        ):
            log_probs = policy.vocabulary.compute_log_probs(policy_states.to(device))
            clone_log_probs = self._clone.vocabulary.compute_log_probs(clone_states.to(device))
            divergences += (log_probs.exp() * (log_probs - clone_log_probs)).sum(1).tolist()
        return max(0.0, float(np.average(divergences, weights=self._counts)))

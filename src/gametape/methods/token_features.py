"""The clone's and the critic's outputs at each logged reply token, computed once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gametape.arrays import sort_unique
from gametape.methods.decision_tokens import DecisionTokens
from gametape.models.adapters.handle import CRITIC, REFERENCE
from gametape.models.backbone import Backbone
from gametape.models.settings import GuidanceSettings
from gametape.models.values.features import FeatureTable, LiveFeatures
from gametape.tokens.turns import TERMINAL, Actions, Turns


@dataclass(frozen=True)
class TokenFeatures:
    turns: Turns
    actions: Actions
    top_tokens: FeatureTable
    """The clone's top-k next tokens."""
    top_log_probs: FeatureTable
    decisions: DecisionTokens
    hidden_states: FeatureTable
    """Computed with the critic adapter."""
    embeddings: Tensor

    @classmethod
    def from_turns(
        cls,
        backbone: Backbone,
        turns: Turns,
        guidance: GuidanceSettings,
        *,
        shared_trunk: bool,
        critic_name: str = CRITIC,
    ) -> Self:
        adapters, actions = backbone.adapters, turns.get_actions(turns.rows)
        states = sort_unique(actions.state)
        critic = LiveFeatures(backbone, adapters.get_handle(critic_name), turns.tree)
        end_nodes = np.where(turns.next_state == TERMINAL, turns.last, turns.next_state)
        hidden_states = critic.cache_features(np.concatenate([states, end_nodes]))
        # Until a joint phase changes the critic adapter, one forward pass also serves the clone.
        critic_is_clone = shared_trunk or adapters.have_equal_weights(
            critic.adapter, adapters.get_handle(REFERENCE)
        )
        clone = critic
        if not critic_is_clone:
            clone = LiveFeatures(backbone, adapters.get_handle(REFERENCE), turns.tree)

        def compute_top_k(hidden: Tensor) -> Tensor:
            log_probs, tokens = clone.vocabulary.get_top_k(
                hidden.to(backbone.device), guidance.top_k
            )
            return torch.stack([log_probs, tokens.float()], 1)  # token ids are exact in fp32

        clone_features = hidden_states if critic_is_clone else clone
        top_k = clone_features.cache_features(states, compute_top_k).values
        top_log_probs = FeatureTable(states, top_k[:, 0])
        top_tokens = FeatureTable(states, top_k[:, 1].long())
        decisions = DecisionTokens.from_actions(
            actions, top_log_probs(actions.state), top_tokens(actions.state), guidance.min_p
        )
        embeddings = critic.vocabulary.embeddings
        return cls(turns, actions, top_tokens, top_log_probs, decisions, hidden_states, embeddings)

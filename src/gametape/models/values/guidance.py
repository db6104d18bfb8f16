"""Token values that guide decoding."""

from dataclasses import dataclass

from torch import Tensor

from gametape.losses.policy import compute_guided_log_probs
from gametape.models.adapters.handle import AdapterHandle
from gametape.models.settings import GuidanceSettings
from gametape.models.values.heads import TokenHeads


@dataclass(frozen=True)
class Guide:
    heads: TokenHeads
    settings: GuidanceSettings
    critic_adapter: AdapterHandle
    """The adapter whose hidden states `heads` read."""
    proposal_adapter: AdapterHandle
    """The adapter that proposes candidate tokens: the clone, or the critic adapter itself."""

    @property
    def shared_trunk(self) -> bool:
        return self.proposal_adapter == self.critic_adapter

    def compute_log_probs(
        self, log_probs: Tensor, tokens: Tensor, critic_state: Tensor, embeddings: Tensor
    ) -> Tensor:
        """Return the guided distribution over `tokens`, given their proposal `log_probs`."""
        advantage = self.heads.compute_advantage(critic_state, tokens, embeddings)
        return compute_guided_log_probs(
            log_probs, advantage.to(log_probs.device), self.settings.beta, self.settings.min_p
        )

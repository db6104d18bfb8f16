"""ArCHer's REINFORCE actors, which train on the critic's evaluation of their own samples."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from gametape.arrays import Ints
from gametape.methods.job import Job
from gametape.methods.settings import ArcherSettings
from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.models.critic import Critic
from gametape.models.generation.config import create_generation_config
from gametape.models.generation.policy import ModelPolicy
from gametape.models.settings import DecodingSettings
from gametape.models.values.features import LiveFeatures
from gametape.models.values.heads import Ensemble
from gametape.tokens.turns import Turns
from gametape.training.objective import Objective

# In standard deviations of the return. The critic was not trained on replies without an end token,
# so its value for one would be arbitrary.
UNFINISHED_ADVANTAGE = -2.0


class Reinforce(Objective):
    """Maximises the advantage of sampled replies, minus `kl_weight` times their KL from the clone.

    Examples are rows of `turns`, of which only the states are used.
    """

    monitor = "regret"

    def __init__(self, job: Job, critic: Critic, settings: ArcherSettings, turns: Turns) -> None:
        super().__init__()
        self.backbone, self.critic = job.backbone, critic
        self.settings, self.turns = settings, turns
        adapters = job.backbone.adapters
        self._policy_handle = adapters.start_training(POLICY)
        self._reference_handle = adapters.get_handle(REFERENCE)
        self.adapter = adapters.unfreeze_adapter(self._policy_handle)
        # The gradient is unbiased only under the actor's own distribution, so no token is filtered.
        self._generation_config = create_generation_config(
            job.backbone, DecodingSettings(temperature=1.0), job.turns.longest_reply
        )
        self.weights = {"policy": 1.0}
        self.baseline = None
        if settings.actor_loss == "token_baseline":
            torch.manual_seed(job.seed)
            self.baseline = Ensemble(1, job.backbone.width, 128, 1).to(job.backbone.device)
            self.weights = {"policy": 1.0, "baseline": 1.0}

    def create_sampler(self) -> ModelPolicy:
        """Return a policy seeded from torch's random state, which differs by rank and by step."""
        seed = int(torch.randint(2**62, ()))
        return ModelPolicy(self.backbone, self._generation_config, seed=seed)

    def repeat_prompts(self, rows: Ints) -> list[list[int]]:
        """Return the prompt of each of `rows`, repeated `settings.samples` times."""
        return [
            prompt for prompt in self.turns.get_prompts(rows) for _ in range(self.settings.samples)
        ]

    def split_shards(self, rows: Ints, shard_count: int) -> list[Ints]:
        layout = self.backbone.runner.layout
        shards = layout.split_shards(self.turns.tree, self.turns.state[rows], shard_count)
        return [rows[indices] for indices in shards]

    def prepare_shard(self, rows: Ints) -> Ints:
        """Sample and evaluate replies for `rows`, and return the rows of `sampled_turns`."""
        was_training, device = self.training, self.backbone.device
        sampler, prompts = self.create_sampler(), self.repeat_prompts(rows)
        self.eval()
        replies = sampler.generate_tokens(prompts)
        self.train(was_training)
        has_ended = torch.tensor([sampler.has_ended(reply) for reply in replies]).to(device)
        self.sampled_turns = Turns.from_replies(prompts, replies)
        q, v = (values.to(device) for values in self.critic.evaluate_turns(self.sampled_turns))
        self.advantage = (q - v).where(has_ended, UNFINISHED_ADVANTAGE)
        self.centered_advantage = self.advantage
        if self.baseline is None and (sample_count := self.settings.samples) > 1:
            # V is an upper expectile and exceeds nearly every Q, so the mean of the prompt's other
            # samples is a better baseline.
            groups = self.advantage.view(-1, sample_count)
            deviations = groups - groups.mean(1, keepdim=True)
            self.centered_advantage = (deviations * sample_count / (sample_count - 1)).flatten()
        return self.sampled_turns.rows

    def split_micro_batches(self, rows: Ints) -> list[Ints]:
        layout, turns = self.backbone.runner.layout, self.sampled_turns
        return [rows[indices] for indices in layout.split_batches(turns.tree, turns.last[rows])]

    def get_denominators(self, rows: Ints) -> Mapping[str, float]:
        return dict.fromkeys(("policy", "baseline", "regret", "kl"), len(rows))

    def forward(self, rows: Ints) -> Mapping[str, Tensor]:
        actions, tree = self.sampled_turns.get_actions(rows), self.sampled_turns.tree
        with torch.no_grad():
            reference_features = LiveFeatures(self.backbone, self._reference_handle, tree)
            reference_log_probs = reference_features.compute_action_log_probs(actions)
        policy_features = LiveFeatures(self.backbone, self._policy_handle, tree)
        hidden_states = policy_features.compute_distinct(actions.state)
        log_probs = policy_features.compute_action_log_probs(actions, hidden_states)

        turn_indices = torch.from_numpy(actions.turn).to(log_probs.device)
        log_ratios = log_probs.detach() - reference_log_probs
        kl = log_probs.new_zeros(len(rows)).index_add(0, turn_indices, log_ratios)
        penalty = self.settings.kl_weight * kl
        token_advantage = (self.centered_advantage[rows] - penalty)[turn_indices]
        terms = {"regret": (penalty - self.advantage[rows]).sum(), "kl": kl.sum()}
        if self.baseline is not None:
            state = hidden_states(actions.state).detach().float()
            state = nn.functional.layer_norm(state, state.shape[1:])
            token_advantage = token_advantage - self.baseline(state)[0, :, 0]
            reply_lengths = torch.from_numpy(np.bincount(actions.turn)).to(log_probs.device)
            terms["baseline"] = (token_advantage.square() / reply_lengths[turn_indices]).sum()
        return terms | {"policy": -(token_advantage.detach() * log_probs).sum()}

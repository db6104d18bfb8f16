import numpy as np
import pytest
import torch

from gametape import api
from gametape.evaluation.credit import Credit, assign_credit
from gametape.evaluation.critic_quality import measure_critic_quality
from gametape.evaluation.drift import Drift
from gametape.models.adapters.handle import POLICY, REFERENCE
from tests.support import create_episode, create_turns, perturb_parameters


def test_credit_equals_the_critics_advantage_in_reward_units(make_backbone):
    critic = api.Critic.new(make_backbone())
    perturb_parameters(critic.heads).initialize_scale(0.0, unit=10.0)
    episodes = [create_episode("red", "go", "blue", "stop", "no"), create_episode("red", "left")]
    credits = list(assign_credit(critic, episodes))
    turns = [
        (e.get_conversation_before(i), e.messages[i]["content"]) for e in episodes for i in e.turns
    ]
    expected = critic.score(*zip(*turns, strict=True)).advantage.tolist()
    assert [len(item.advantages) for item in credits] == [2, 1]
    assert [a for item in credits for a in item.advantages] == pytest.approx(expected, abs=1e-3)


def test_quality_is_measured_against_the_discounted_return_of_finished_episodes():
    def create_credit(rewards, q, **options):
        return Credit(create_episode(*"abcd", rewards=rewards, **options), np.zeros(2), np.array(q))

    finished = [create_credit([1, 4], [3, 8]), create_credit([1, -4], [-1, -8])]
    excluded = [create_credit(None, [9, 9]), create_credit([9, 9], [0, 0], truncated=True)]
    quality = measure_critic_quality(finished + excluded, gamma=0.5)
    assert quality["all_turns"]["turns"] == 4
    exact = {"turns": 2, "explained_variance": 1, "mean_predicted": 1, "mean_earned": 1, "slope": 1}
    assert quality["turn_1"] == exact
    assert quality["last_turn"] == quality["turn_2"]
    assert (quality["last_turn"]["explained_variance"], quality["last_turn"]["slope"]) == (0, 0.5)


@torch.no_grad()
def test_drift_is_the_divergence_from_the_clone(make_backbone):
    backbone = make_backbone()
    turns = create_turns([create_episode("red", "go left")], backbone.chat)
    tokens, reply = torch.tensor(turns.tree.token).long()[None], slice(int(turns.state[0]), -1)
    policy, clone = (
        torch.distributions.Categorical(
            logits=backbone.adapters.activate_adapter(backbone.adapters.get_handle(name))(
                tokens
            ).logits[0, reply]
        )
        for name in (POLICY, REFERENCE)
    )
    drift = Drift(backbone, turns)
    assert drift.measure_divergence() == pytest.approx(
        float(torch.distributions.kl_divergence(policy, clone).mean()), rel=1e-3
    )
    backbone.adapters.copy_adapter(REFERENCE, POLICY)
    assert drift.measure_divergence() == 0

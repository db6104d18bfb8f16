"""No object silently runs, or is exported with, an adapter other than its own."""

import json
import random

import pytest
import torch

from gametape import api
from gametape.api import GametapeError
from gametape.models.adapters.handle import CRITIC, POLICY, REFERENCE
from tests.support import generate_random_episodes

EPISODES = generate_random_episodes(random.Random(0), 12)
CONVERSATIONS = [episode.get_conversation_before(1) for episode in EPISODES[:3]]
DECODING = api.DecodingSettings(max_new_tokens=3)
FIT = api.FitSettings(epochs=9, batch_size=8, learning_rate=1e-2, max_steps=2)
SKIP = FIT.model_copy(update={"max_steps": 0})
ILQL = api.IlqlSettings(heads=FIT, distil=FIT)
STALE = "since been overwritten or trained further"


@pytest.fixture
def job(make_backbone):
    job = api.Job.of(make_backbone(adapters=False), EPISODES)
    api.train_sft(job, api.SftSettings(fit=FIT))
    return job


def train_critic(job):
    return api.train_critic(job, api.CriticSettings(text_encoder=None, heads=FIT, joint=SKIP))


def train_archer(job, critic, heads=FIT, joint=SKIP):
    return api.train_archer(job, critic, api.ArcherSettings(heads=heads, joint=joint, actor=FIT))


def test_a_handle_is_valid_until_different_weights_replace_its_adapter(make_backbone, tmp_path):
    adapters, rng = make_backbone().adapters, random.Random(0)
    names = [POLICY, CRITIC, REFERENCE]
    for name in names:
        adapters.save_adapter(adapters.get_handle(name), tmp_path / name)
    contents = {name: name for name in names}
    for _ in range(30):
        name, source = rng.choice(names), rng.choice(names)
        handles, previous_contents = {n: adapters.get_handle(n) for n in names}, dict(contents)
        if rng.random() < 0.5:
            adapters.copy_adapter(source, name)
            contents[name] = contents[source]
        else:
            adapters.load_adapter(name, tmp_path / source)
            contents[name] = source
        for name, handle in handles.items():
            assert adapters.is_current(handle) == (contents[name] == previous_contents[name])


def test_a_handle_of_another_backbone_is_rejected(make_backbone):
    handle = make_backbone().adapters.get_handle(POLICY)
    with pytest.raises(GametapeError, match="another backbone"):
        make_backbone().adapters.get_weights(handle)


def test_a_load_that_fails_before_changing_weights_keeps_the_handle(make_backbone, tmp_path):
    actor = api.Actor(make_backbone())
    expected = actor.generate(CONVERSATIONS, DECODING)
    with pytest.raises(GametapeError):
        api.Actor.load(tmp_path, actor.backbone)
    assert actor.generate(CONVERSATIONS, DECODING) == expected


def test_training_invalidates_earlier_actors_and_policies(job):
    actor = api.Actor(job.backbone)
    policy = actor.policy(DECODING)
    api.train_filtered_sft(job, api.FilteredSftSettings(fit=FIT))
    with pytest.raises(GametapeError, match=STALE):
        policy.reply(CONVERSATIONS)
    with pytest.raises(GametapeError, match=STALE):
        actor.score(CONVERSATIONS, ["go"] * 3)


def test_only_a_joint_phase_invalidates_earlier_critics_and_guides(job):
    critic, guide = train_critic(job), api.train_ilql(job, ILQL)
    expected = critic.values(CONVERSATIONS)
    train_archer(job, critic)
    assert torch.equal(critic.values(CONVERSATIONS), expected)
    assert len(api.Actor(job.backbone).policy(DECODING, guide=guide).reply(CONVERSATIONS)) == 3

    trained = train_archer(job, critic, joint=FIT)
    assert trained.values(CONVERSATIONS).isfinite().all()
    with pytest.raises(GametapeError, match=STALE):
        critic.values(CONVERSATIONS)
    with pytest.raises(GametapeError, match=STALE):
        api.Actor(job.backbone).policy(DECODING, guide=guide).reply(CONVERSATIONS)


def test_archer_starts_from_a_stale_critic_only_if_it_refits_the_heads(job):
    critic = train_critic(job)
    api.train_ilql(job, ILQL.model_copy(update={"joint": FIT}))
    assert train_archer(job, critic).values(CONVERSATIONS).isfinite().all()
    with pytest.raises(GametapeError, match=STALE):
        train_archer(job, critic, heads=SKIP)


def test_export_rejects_a_method_or_values_that_did_not_train_the_policy(job, tmp_path):
    pretrained, guide = train_critic(job), api.train_ilql(job, ILQL)
    critic = train_archer(job, pretrained)
    for method, values, message in [
        ("ilql", guide, "trained by archer"),
        ("sft", None, "trained by archer"),
        ("archer", pretrained, "not what archer returned"),
        ("custom", guide, "not what archer returned"),
    ]:
        with pytest.raises(GametapeError, match=message):
            api.export_policy(tmp_path / "export", method, job, values)

    other_job = api.Job.of(job.backbone, EPISODES)
    api.train_filtered_sft(other_job, api.FilteredSftSettings(fit=FIT))
    with pytest.raises(GametapeError, match="overwritten since this job trained archer"):
        api.export_policy(tmp_path / "export", "archer", job, critic)
    assert not (tmp_path / "export").exists()


def test_the_variants_of_one_export_coexist(job, tmp_path):
    api.export_policy(tmp_path / "e", "sft", job, train_critic(job), best_of=2, decoding=DECODING)
    export = api.Export(tmp_path / "e")
    policy = export.policy()
    expected = policy.reply(CONVERSATIONS)
    assert len(export.policy("best_of_n").reply(CONVERSATIONS)) == 3
    assert policy.reply(CONVERSATIONS) == expected


def test_loading_equal_weights_with_another_alpha_invalidates_the_handle(make_backbone, tmp_path):
    adapters = make_backbone().adapters
    handle = adapters.get_handle(POLICY)
    adapters.save_adapter(handle, tmp_path)
    config_path = tmp_path / "adapter_config.json"
    config = json.loads(config_path.read_text())
    config_path.write_text(json.dumps(config | {"lora_alpha": 2 * config["lora_alpha"]}))
    adapters.load_adapter(POLICY, tmp_path)
    assert not adapters.is_current(handle)

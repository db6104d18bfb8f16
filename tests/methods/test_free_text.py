"""On conversations that never repeat, exports gain from the text critic or stay at the clone."""

import random
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from gametape import api
from gametape.methods import reply_values
from gametape.methods.signal_tests import assess_repeated_turns, has_repeated_turns
from gametape.models.adapters.handle import POLICY, REFERENCE
from tests.support import (
    DOOR_BY_COLOUR,
    create_episode,
    create_turns,
    generate_free_text_logs,
    save_tiny_encoder,
)

FIT = api.FitSettings(epochs=12, batch_size=16, learning_rate=1e-2, max_steps=100, tolerance=1)
HEADS_FIT = api.FitSettings(epochs=50, batch_size=256, learning_rate=5e-3, max_steps=100)
TEST_LOGS = generate_free_text_logs(40, seed=1)
CONVERSATIONS = [episode.get_conversation_before(1) for episode in TEST_LOGS]
GREEDY = api.DecodingSettings(temperature=0)


@pytest.fixture(scope="module")
def pretrain(make_backbone, tmp_path_factory):
    encoder = str(save_tiny_encoder(tmp_path_factory.mktemp("encoder")))

    def create_job(logs):
        job = api.Job.of(make_backbone(adapters=False), logs[50:], logs[:50])
        api.train_sft(job, api.SftSettings(fit=FIT))
        api.train_critic(job, api.CriticSettings(text_encoder=encoder, heads=HEADS_FIT))
        return job

    return create_job


@pytest.fixture(scope="module")
def job(pretrain):
    return pretrain(generate_free_text_logs(600))


def train_method(job, method):
    if method == "archer":
        return api.train_archer(job, job.critic, api.ArcherSettings(text_actor=FIT))
    if method == "ilql":
        return api.train_ilql(job, api.IlqlSettings(heads=HEADS_FIT, text_distil=FIT))
    return {"mc": api.train_mc, "filtered_sft": api.train_filtered_sft}[method](job)


def measure_accuracy(policy):
    return fmean(
        DOOR_BY_COLOUR[conversation.messages[0]["content"].split()[-1]] in reply
        for conversation, reply in zip(CONVERSATIONS, policy.reply(CONVERSATIONS), strict=True)
    )


@pytest.mark.parametrize("has_stock_replies", [True, False])
@pytest.mark.parametrize("method", ["archer", "ilql"])
def test_reloaded_exports_choose_the_rewarded_reply(
    job, tmp_path, monkeypatch, method, has_stock_replies
):
    if not has_stock_replies:
        monkeypatch.setattr(reply_values, "MIN_STOCK_COUNT", 10**6)
    assert job.critic.assessment.source == "text"
    values, best_of = train_method(job, method), 16 if method == "archer" else None
    assert job.journal.metrics["policy/stock_share"] == pytest.approx(
        int(has_stock_replies), abs=0.05
    )
    api.export_policy(tmp_path / "export", method, job, values, decoding=GREEDY, best_of=best_of)
    export = api.Export(tmp_path / "export")
    plain, assisted = (
        measure_accuracy(export.policy(v)) for v in export.manifest.policies.values()
    )
    assert plain > 0.9
    assert assisted > 0.7


def test_a_reloaded_critic_scores_replies_with_its_text_critic(job, tmp_path):
    job.critic.save(tmp_path)
    conversations = [api.Conversation([{"role": "user", "content": "no 12345. red"}])] * 2
    expected = job.critic.score(conversations, ["go left", "go right"])
    assert expected.q.tolist() == pytest.approx([1, 0], abs=0.2)
    job.record_critic(critic := api.Critic.load(tmp_path, job.backbone))
    assert critic.score(conversations, ["go left", "go right"]).q.allclose(expected.q)


def test_without_a_signal_every_method_stays_at_the_clone(pretrain, capsys):
    rng = random.Random(0)
    job = pretrain([replace(e, rewards=[rng.random()]) for e in generate_free_text_logs(300)])
    assert "No signal" in capsys.readouterr().out
    assert job.journal.metrics["signal/found"] == 0
    adapters = job.backbone.adapters
    for method in ("archer", "ilql", "mc", "filtered_sft"):
        adapters.create_adapter(POLICY, 1)
        train_method(job, method)
        assert adapters.have_equal_weights(*map(adapters.get_handle, (POLICY, REFERENCE)))


@pytest.mark.parametrize(("effect", "expected"), [(0, None), (1, "adapter")])
def test_repeated_turns_are_tested_for_a_reply_effect_beyond_the_state(chat, effect, expected):
    rng = np.random.default_rng(0)
    states = rng.integers(2, size=1000)
    replies = np.where(rng.random(1000) < 0.7, states, 1 - states)
    returns = 3 * states + effect * replies + rng.normal(size=1000)
    episodes = [
        create_episode(str(state), str(reply), rewards=[value])
        for state, reply, value in zip(states, replies, returns, strict=True)
    ]
    assert assess_repeated_turns(create_turns(episodes, chat), 1.0).source == expected
    assert bool(assess_repeated_turns(create_turns(episodes[:300], chat), 1.0)) == bool(effect)


def test_a_fixed_opening_does_not_make_free_text_repetitive(chat):
    def create_logs(get_text):
        texts = ("hi", "hello", "yes", "no")
        return [create_episode(*texts, get_text(i), "go", rewards=[0, 0, i]) for i in range(9)]

    assert not has_repeated_turns(create_turns(create_logs(str), chat))
    assert has_repeated_turns(create_turns(create_logs(lambda i: str(i % 2)), chat))

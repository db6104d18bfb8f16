import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from gametape import api
from gametape.errors import GametapeError
from gametape.reward_models import local_judge
from gametape.rewards.settings import JudgeOptions
from gametape.rewards.transcripts import build_judge_prompt
from tests.support import WORDS, create_episode, save_tiny_encoder

EPISODES = [create_episode("red", "go", "blue", "stop " * 5), create_episode("no", "yes")]


def create_labeller(source, learned=None, **options):
    settings = api.RewardSettings(components={"custom": {"source": source, "options": options}})
    return api.Labeller(settings, learned=learned)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(save_tiny_encoder(tmp_path_factory.mktemp("encoder")))


def save_with_head(base, directory, labels):
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(
        base, id2label=dict(enumerate(labels))
    )
    tokenizer = AutoTokenizer.from_pretrained(base)
    model.save_pretrained(directory), tokenizer.save_pretrained(directory)
    return lambda text: model(**tokenizer(text, return_tensors="pt")).logits[0].detach(), tokenizer


def test_a_classifier_gives_its_labels_probability_for_each_reply(encoder, tmp_path):
    logits, _ = save_with_head(encoder, tmp_path, ["BAD", "GOOD"])
    labelled = create_labeller("classifier", model=str(tmp_path), label="good", per="turn")(
        EPISODES
    )
    expected = [float(logits(text).softmax(0)[1]) for text in ("go", "stop " * 5, "yes")]
    assert np.ptp(expected) > 0.1
    assert [*labelled[0].rewards, *labelled[1].rewards] == pytest.approx(expected, abs=0.03)
    assert labelled[0].model_labelled == ["custom"]
    with pytest.raises(GametapeError, match="label must be one of BAD, GOOD"):
        create_labeller("classifier", model=str(tmp_path))(EPISODES)


def test_a_reward_model_reads_the_conversation_in_its_template(model_directory, tmp_path):
    logits, tokenizer = save_with_head(model_directory(), tmp_path, ["score"])
    labelled = create_labeller("classifier", model=str(tmp_path))(EPISODES)
    texts = [
        tokenizer.apply_chat_template(logged_episode.messages, tokenize=False)
        for logged_episode in EPISODES
    ]
    first, second = (pytest.approx(float(logits(text)), abs=0.1) for text in texts)
    assert [item.rewards for item in labelled] == [[0, first], [second]]


def test_a_model_without_a_trained_head_is_refused(encoder):
    with pytest.raises(GametapeError, match="no weights for classifier"):
        create_labeller("classifier", model=encoder, label="LABEL_1")(EPISODES)


def test_a_local_judge_gives_its_mean_score_or_fails(model_directory, make_backbone, monkeypatch):
    options = {"model": str(model_directory()), "rubric": "Go.", "highest": 3}
    judge = create_labeller("judge", **options)
    assert judge(EPISODES[1:])[0].rewards is None  # a random model does not answer with a number
    assert judge.get_metrics() == {"custom_failed": 1}

    monkeypatch.setattr(local_judge, "MIN_SCORE_PROBABILITY", 0)
    prompt = build_judge_prompt(JudgeOptions(**options), EPISODES[1].messages)
    conversations = [api.Conversation([{"role": "user", "content": prompt}])] * 3
    actor = api.Actor(make_backbone(adapters=False))
    mean = actor.score(conversations, [*"123"]).log_prob.softmax(0) @ torch.tensor([1.0, 2, 3])
    assert judge(EPISODES[1:])[0].rewards == [pytest.approx(float(mean), abs=0.1)]


def create_episodes(count, seed, reward=lambda reply: float(reply.count("yes"))):
    rng = random.Random(seed)
    replies = [" ".join(rng.choices(WORDS[-3:], k=4)) for _ in range(count)]
    return [
        create_episode(rng.choice(WORDS[:5]), reply, rewards=[reward(reply)], name=f"{seed} {i}")
        for i, reply in enumerate(replies)
    ]


def convert_to_preferences(rated):
    for a, b in zip(rated[::2], rated[1::2], strict=True):
        for side, other in ((a, b), (b, a)) if a.rewards != b.rewards else ():
            won = float(side.rewards > other.rewards)
            yield replace(side, rewards=[won], group=a.id, pair=a.id)


@pytest.mark.parametrize("prepare", [list, convert_to_preferences])
def test_a_learned_model_labels_the_rest_and_leaves_ratings_alone(encoder, tmp_path, prepare):
    train, unseen = list(prepare(create_episodes(400, seed=0))), create_episodes(100, seed=1)
    unrated = [replace(item, rewards=None) for item in unseen]
    create_labeller("learned", tmp_path, model=encoder).fit_components(lambda: train + unrated)

    rated, *labelled = create_labeller("learned", tmp_path, model=encoder)([train[0], *unrated])
    assert (rated.rewards, rated.model_labelled) == (train[0].rewards, [])
    assert all(item.model_labelled == ["custom"] for item in labelled)
    returns = [[item.total_reward for item in episodes] for episodes in (labelled, unseen)]
    assert np.corrcoef(returns)[0, 1] > 0.7


def test_a_learned_model_that_predicts_nothing_labels_nothing(encoder):
    rng = random.Random(0)
    with pytest.raises(GametapeError, match="labels would be noise"):
        create_labeller("learned", model=encoder).fit_components(
            lambda: create_episodes(400, 0, lambda _: rng.random())
        )
    with pytest.raises(GametapeError, match="needs 20 rated groups"):
        create_labeller("learned", model=encoder).fit_components(lambda: create_episodes(5, 0))

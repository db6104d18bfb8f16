"""The text critic on small generated logs, with a bag-of-letters embedding."""

import random
from dataclasses import replace

import numpy as np
import pytest

from gametape.episode import Conversation
from gametape.errors import GametapeError
from gametape.methods.signal_tests import MIN_REPLY_EFFECT
from gametape.models.text_critic import split_replies
from gametape.text_critic.fitting import fit_text_values
from gametape.text_critic.model import TextValues
from gametape.text_critic.sentences import TurnSentences
from tests.support import count_letters, create_episode

PROBLEMS = {
    "Refund.": ["Costly bill.", "The bill costs a lot.", "A costly bill came."],
    "Repair.": ["Device jammed.", "My device jams.", "Jammed device here."],
}
QUESTION, FILLERS = "Why?", ["Hi.", "Nice day.", "Good morning.", "Thanks.", "Sorry."]


def embed(texts):
    vectors = np.array(count_letters([text.lower() for text in texts]), np.float32).reshape(-1, 26)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)


def generate_support_logs(count, seed=0):
    """Asking reveals the problem. The logs then guess, so asking pays only with a better policy."""
    rng, episodes = random.Random(seed), []
    for index in range(count):
        fix, texts = rng.choice(list(PROBLEMS)), [f"Case {1000 + index}. {rng.choice(FILLERS)}"]
        if has_asked := rng.random() < 0.6:
            texts += [QUESTION, f"{rng.choice(PROBLEMS[fix])} {rng.choice(FILLERS)}"]
        reply = rng.choice(list(PROBLEMS))
        reward = (reply == fix) - 0.1 * has_asked + rng.gauss(0, 0.4)
        rewards = [0.0] * has_asked + [reward]
        episodes.append(create_episode(*texts, reply, rewards=rewards, name=str(index)))
    return episodes


def select_reply(model, texts):
    replies = [QUESTION, *PROBLEMS] if len(texts) == 1 else list(PROBLEMS)
    turns = split_replies([Conversation(create_episode(*texts).messages)] * len(replies), replies)
    ranker = model.create_ranker(model.dictionary.create_templates(turns, embed))
    return replies[ranker.score_replies(np.array([0]), np.arange(len(replies))[None]).argmax()]


def compute_values(model, episodes):
    turns = TurnSentences.from_episodes(episodes)
    return np.stack(model.compute_values(model.dictionary.create_templates(turns, embed)))


@pytest.fixture(scope="module")
def fit():
    return fit_text_values(generate_support_logs(600), embed, 1.0, 0)


def test_the_best_reply_depends_on_the_state_and_on_later_turns(fit):
    assert fit.reply_effect > MIN_REPLY_EFFECT
    assert select_reply(fit.model, ["Case 9999. Hi."]) == QUESTION
    for text, expected in [("Such costly bills.", "Refund."), ("Devices jam.", "Repair.")]:
        assert select_reply(fit.model, ["Case 9999. Hi.", QUESTION, text]) == expected


def test_values_are_those_of_the_logging_policy(fit):
    episode = create_episode("Case 9999. Hi.", QUESTION, "Costly bill.", "Refund.")
    q, v = compute_values(fit.model, [episode])
    assert q == pytest.approx([0.4, 0.9], abs=0.15)
    assert v == pytest.approx([0.44, 0.4], abs=0.15)


def test_cross_fitted_accuracy_predicts_accuracy_on_new_logs(fit):
    episodes = generate_support_logs(1000, seed=1)
    returns = np.repeat([e.episode_return for e in episodes], [len(e.turns) for e in episodes])
    error = np.mean((compute_values(fit.model, episodes)[0] - returns) ** 2)
    assert np.mean((fit.q - fit.returns) ** 2) == pytest.approx(error, rel=0.15)


def test_a_saved_model_gives_equal_values_and_contains_no_text(fit, tmp_path):
    fit.model.save(path := tmp_path / "model.safetensors")
    episodes = generate_support_logs(20, seed=2)
    expected = compute_values(fit.model, episodes)
    assert np.array_equal(compute_values(TextValues.load(path), episodes), expected)
    assert b"bill" not in path.read_bytes()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(GametapeError, match="cannot load the text critic"):
        TextValues.load(path)


@pytest.mark.parametrize("seed", range(2))
def test_shuffled_rewards_have_no_reply_effect(seed):
    episodes = generate_support_logs(400, seed)
    returns = np.random.default_rng(seed).permutation([e.episode_return for e in episodes])
    shuffled = [
        replace(episode, rewards=[*episode.rewards[:-1], value])
        for episode, value in zip(episodes, returns, strict=True)
    ]
    assert fit_text_values(shuffled, embed, 1.0, seed).reply_effect < MIN_REPLY_EFFECT


def test_a_state_that_drives_both_reply_and_return_has_no_reply_effect():
    rng, episodes = random.Random(0), []
    for index in range(800):
        fix = rng.choice(list(PROBLEMS))
        reply = fix if rng.random() < 0.7 else rng.choice(list(PROBLEMS))
        text = f"Case {1000 + index}. {rng.choice(PROBLEMS[fix])}"
        reward = (fix == "Refund.") + rng.gauss(0, 0.4)
        episodes.append(create_episode(text, reply, rewards=[reward], name=str(index)))
    fit = fit_text_values(episodes, embed, 1.0, 0)
    assert np.mean((fit.v - fit.returns) ** 2) < 0.5 * fit.returns.var()
    assert fit.reply_effect < MIN_REPLY_EFFECT


def test_a_keyword_in_unique_unpunctuated_messages_is_found():
    rng, episodes = random.Random(0), []
    words = ["".join(rng.choices("abcdefghij", k=5)) for _ in range(400)]
    keywords = dict(
        zip(["one", "two", "three", "four", "five", "six"], 3 * [*PROBLEMS], strict=True)
    )
    for index in range(700):
        keyword, reply = rng.choice(list(keywords)), rng.choice(list(PROBLEMS))
        text = " ".join(rng.sample([keyword, *rng.sample(words, 6)], 7))
        reward = (reply == keywords[keyword]) + rng.gauss(0, 0.4)
        episodes.append(create_episode(text, reply, rewards=[reward], name=str(index)))
    fit = fit_text_values(episodes, embed, 1.0, 0)
    assert np.mean((fit.q - fit.returns) ** 2) < 0.55 * fit.returns.var()


@pytest.mark.parametrize(
    "create_messages",
    [
        lambda i: [{"role": "assistant", "content": f"word{i}"}],
        lambda i: [{"role": "user", "content": f"é{i}"}, {"role": "assistant", "content": ""}],
        lambda i: [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!" * i}],
    ],
    ids=["no context", "empty replies", "no words"],
)
def test_degenerate_text_gives_finite_values(create_messages):
    rng = random.Random(0)
    episodes = [
        replace(
            create_episode(name=str(i), rewards=[rng.random()], truncated=i % 3 == 0),
            messages=create_messages(i),
        )
        for i in range(30)
    ]
    fit = fit_text_values(episodes, embed, 0.9, 0)
    assert np.isfinite(compute_values(fit.model, generate_support_logs(3) + episodes)).all()
    assert fit.reply_effect < MIN_REPLY_EFFECT

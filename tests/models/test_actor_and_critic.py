import random

import pytest
import torch

from gametape.api import Actor, Conversation, Critic, DecodingSettings, GametapeError
from gametape.models.adapters.handle import CRITIC
from gametape.models.values.feature_extractors import (
    AdapterFeatureExtractor,
    EncoderFeatureExtractor,
    FunctionFeatureExtractor,
)
from gametape.models.values.heads import TurnHeads
from gametape.tokens.layout import Layout
from gametape.tokens.tokenization import tokenize_replies
from tests.support import (
    count_letters,
    generate_random_episodes,
    perturb_parameters,
    save_tiny_encoder,
)

EPISODES = generate_random_episodes(random.Random(2), 5)
CONVERSATIONS = [episode.get_conversation_before(episode.turns[-1]) for episode in EPISODES]
REPLIES = [episode.messages[episode.turns[-1]]["content"] for episode in EPISODES]


@pytest.mark.parametrize("max_tokens", [1024, 30])
def test_log_probability_and_entropy_are_summed_over_all_reply_tokens(make_backbone, max_tokens):
    backbone = make_backbone()
    backbone.runner.layout = Layout(True, max_tokens)
    actor = Actor(backbone)
    scores = actor.score(CONVERSATIONS, REPLIES)
    model = backbone.adapters.activate_adapter(actor.adapter)
    for i, (conversation, text) in enumerate(zip(CONVERSATIONS, REPLIES, strict=True)):
        prompt = backbone.chat.encode_prompt(conversation).tokens
        reply = [*backbone.chat.encode(text), backbone.chat.end_token]
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        distribution = torch.distributions.Categorical(logits=logits)
        log_probs = distribution.log_prob(torch.tensor(reply))
        expected = [log_probs.sum(), distribution.entropy().sum(), len(reply)]
        actual = [scores.log_prob[i], scores.entropy[i], scores.tokens[i]]
        assert list(map(float, actual)) == pytest.approx(list(map(float, expected)), rel=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "t5"])
def test_a_custom_loop_trains_actor_and_critic_in_one_backward_pass(
    make_backbone, model_directory, architecture
):
    backbone = make_backbone(model_directory(architecture), adapters=False, quantization="nf4")
    actor, critic, targets = Actor(backbone), Critic.new(backbone), torch.arange(5.0) / 5
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 3e-3)
    loss_history = []
    for _ in range(15):
        log_prob = actor.score(CONVERSATIONS, REPLIES).log_prob
        values = critic.score(CONVERSATIONS, REPLIES)
        assert log_prob.shape == values.q.shape == values.v.shape == (5,)
        losses = torch.stack([-log_prob.mean(), (values.q - targets).square().mean()])
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        loss_history.append(losses.detach())
    assert (loss_history[-1] < 0.9 * loss_history[0]).all()
    assert all(parameter.grad.any() for parameter in critic.reader.unfreeze_weights().parameters())


@pytest.mark.parametrize("tuning", ["lora", "prefix", "prompt", "full"])
def test_actor_and_critic_reload_on_a_new_backbone(make_backbone, tmp_path, tuning):
    backbone = make_backbone(tuning=tuning)
    actor, critic = Actor(backbone), Critic.new(backbone)
    perturb_parameters(critic.heads), perturb_parameters(critic.reader.unfreeze_weights())
    actor.save(tmp_path / "actor"), critic.save(tmp_path / "critic")

    new_backbone = make_backbone(tuning=tuning, adapters=False)
    scores = Actor.load(tmp_path / "actor", new_backbone).score(CONVERSATIONS, REPLIES)
    assert torch.equal(scores.log_prob, actor.score(CONVERSATIONS, REPLIES).log_prob)
    values = Critic.load(tmp_path / "critic", new_backbone).values(CONVERSATIONS)
    assert torch.equal(values, critic.values(CONVERSATIONS))
    other_backbone = make_backbone(tuning="prompt" if tuning == "lora" else "lora")
    with pytest.raises(GametapeError, match=r"not a \w+ adapter|not an adapter directory"):
        Actor.load(tmp_path / "actor", other_backbone)


def test_each_call_to_generate_draws_new_samples(make_backbone):
    actor, decoding = Actor(make_backbone()), DecodingSettings(temperature=1, max_new_tokens=5)
    torch.manual_seed(0)
    assert actor.generate(CONVERSATIONS, decoding) != actor.generate(CONVERSATIONS, decoding)


def test_a_value_does_not_depend_on_the_reply_or_on_the_rest_of_the_batch(make_backbone, tmp_path):
    backbone = make_backbone()
    encoder = EncoderFeatureExtractor(backbone, str(save_tiny_encoder(tmp_path)))
    for extractor in (Critic.new(backbone).reader, encoder):
        critic = Critic(extractor, perturb_parameters(TurnHeads(64, 8)))
        unbatched = torch.cat([critic.values([conversation]) for conversation in CONVERSATIONS])
        assert torch.allclose(critic.score(CONVERSATIONS, REPLIES).v, unbatched, atol=1e-5)
        assert unbatched.std() > 1e-3


@pytest.mark.parametrize("window_size", [3, 500])
def test_pooled_features_include_the_mean_of_the_last_states(make_backbone, tmp_path, window_size):
    backbone = make_backbone()
    extractor = AdapterFeatureExtractor(backbone, window_size)
    adapter = backbone.adapters.get_handle(CRITIC)
    turns = tokenize_replies(CONVERSATIONS, REPLIES, backbone.chat)
    for node, actual in zip(turns.last, extractor.extract_features(turns)(turns.last), strict=True):
        path, _ = turns.tree.get_paths(node[None])
        states = backbone.runner.compute_hidden_states(adapter, turns.tree, path)
        expected = torch.cat([states[-1], states[-window_size:].mean(0)])
        assert torch.allclose(actual, expected, atol=1e-4)
    critic = Critic(extractor, perturb_parameters(TurnHeads(128, 8, pooled_tokens=window_size)))
    critic.save(tmp_path)
    assert torch.equal(
        Critic.load(tmp_path, backbone).values(CONVERSATIONS), critic.values(CONVERSATIONS)
    )


def test_an_encoder_truncates_a_long_conversation_in_the_middle(make_backbone, tmp_path):
    extractor = EncoderFeatureExtractor(make_backbone(), str(save_tiny_encoder(tmp_path)))
    filler = " go" * 100
    texts = [f"{a}{filler} {b}{filler} {c}" for a, b, c in ("xxx", "xyx", "yxx", "xxy")]
    original, changed_middle, changed_start, changed_end = extractor.embed_texts(texts)
    assert torch.equal(original, changed_middle)
    assert not torch.equal(original, changed_start) and not torch.equal(original, changed_end)


def test_an_embedding_function_gets_conversation_and_reply_separately(make_backbone, tmp_path):
    backbone, received_texts = make_backbone(), []

    def embed_texts(texts):
        received_texts.extend(texts)
        return count_letters(texts)

    critic = Critic(
        FunctionFeatureExtractor(backbone, embed_texts), perturb_parameters(TurnHeads(26, 8))
    )
    conversation = Conversation([{"role": "user", "content": "red"}])
    q = critic.score([conversation], ["go left"]).q
    assert received_texts == ["user\nred\nassistant\n", "go left"]
    critic.save(tmp_path)
    assert Critic.load(tmp_path, backbone, embed_texts).score([conversation], ["go left"]).q == q
    with pytest.raises(GametapeError, match="pass the embedding function"):
        Critic.load(tmp_path, backbone)
    with pytest.raises(GametapeError, match="one finite vector per text"):
        Critic.load(tmp_path, backbone, lambda texts: [1.0]).values([conversation])

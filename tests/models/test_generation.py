import random
from collections import Counter

import pytest
import torch

from gametape.errors import GametapeError
from gametape.models.adapters.handle import CRITIC, POLICY
from gametape.models.critic import Critic
from gametape.models.generation import decoder
from gametape.models.generation.best_of_n import BestOfN
from gametape.models.generation.decode_state import DecodeState
from gametape.models.loading.architectures import TREE_EXACT
from gametape.models.values.heads import TokenHeads
from gametape.tokens.tree import PrefixTree
from gametape.tokens.turns import Turns
from tests.support import (
    create_guide,
    create_model_policy,
    generate_random_episodes,
    perturb_parameters,
)

CONVERSATIONS = [
    episode.get_conversation_before(episode.turns[-1])
    for episode in generate_random_episodes(random.Random(1), 6)
]


def encode_prompts(backbone):
    return [backbone.chat.encode_prompt(conversation).tokens for conversation in CONVERSATIONS]


def compute_hidden_state(backbone, adapter, tokens):
    """Use the training layout, with no cache and no padding."""
    return backbone.runner.compute_hidden_states(adapter, *PrefixTree.from_sequences([tokens]))


def compute_next_log_probs(backbone, tokens, adapter=None):
    adapter = adapter or backbone.adapters.get_handle(POLICY)
    hidden_state = compute_hidden_state(backbone, adapter, tokens)
    return backbone.runner.get_vocabulary(adapter).compute_log_probs(hidden_state)


def generate_reference_reply(backbone, prompt, max_new_tokens, guide=None):
    """Decode greedily without a cache. Guidance uses `top_k=4` and `beta=50`."""
    tokens, critic = list(prompt), backbone.adapters.get_handle(CRITIC)
    while len(tokens) < len(prompt) + max_new_tokens:
        log_probs = compute_next_log_probs(backbone, tokens, guide and guide.proposal_adapter)
        scores, candidates = log_probs.topk(4)
        if guide:
            embeddings = backbone.runner.get_vocabulary(critic).embeddings
            critic_state = compute_hidden_state(backbone, critic, tokens)
            q = guide.heads.compute_q(critic_state, candidates, embeddings)
            scores = scores + 50 * q.amin(0)
        tokens.append(int(candidates[0, scores.argmax()]))
        if tokens[-1] in backbone.chat.stop_tokens:
            break
    return tokens[len(prompt) :]


@pytest.mark.parametrize(
    ("architecture", "tuning"),
    [
        *((architecture, "lora") for architecture in (*sorted(TREE_EXACT), "bloom", "bart")),
        *(
            (architecture, tuning)
            for architecture in ("gpt2", "t5")
            for tuning in ("prefix", "prompt", "full")
        ),
    ],
)
def test_padded_batches_give_the_replies_of_single_rows(
    make_backbone, model_directory, architecture, tuning
):
    backbone = make_backbone(model_directory(architecture), tuning=tuning)
    prompts = encode_prompts(backbone)
    # The longest prompt reaches the limit first, so the other rows continue without it.
    limit = backbone.chat.max_tokens = max(map(len, prompts)) + 2
    expected = [
        generate_reference_reply(backbone, prompt, min(6, limit - len(prompt)))
        for prompt in prompts
    ]
    assert create_model_policy(backbone, max_new_tokens=6).generate_tokens(prompts) == expected
    assert len({len(reply) for reply in expected}) > 1


@pytest.mark.parametrize(("q_heads", "shared_trunk"), [(1, False), (2, False), (2, True)])
def test_guided_decoding_reranks_the_top_k_tokens(make_backbone, q_heads, shared_trunk):
    backbone = make_backbone()
    heads = perturb_parameters(TokenHeads(64, 16, 8, q_heads)).requires_grad_(False)
    guide = create_guide(backbone, heads, shared_trunk, beta=50, top_k=4, min_p=0)
    prompts = encode_prompts(backbone)
    replies = create_model_policy(backbone, guide, max_new_tokens=5).generate_tokens(prompts)
    assert replies == [generate_reference_reply(backbone, prompt, 5, guide) for prompt in prompts]
    top_1_guide = create_guide(backbone, heads, shared_trunk, top_k=1)
    assert replies != create_model_policy(backbone, top_1_guide, max_new_tokens=5).generate_tokens(
        prompts
    )


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom", "t5"])
def test_rows_keep_their_tokens_and_adapter_when_others_finish_or_branch(
    make_backbone, model_directory, architecture, backend_name
):
    backbone = make_backbone(model_directory(architecture), micro_batch_tokens=48)
    rng = random.Random(0)
    handles = [backbone.adapters.get_handle(name) for name in (POLICY, CRITIC)]
    rows = [(rng.choice(handles), prompt) for prompt in encode_prompts(backbone) * 2]
    adapters, prompts = zip(*rows, strict=True)
    state = DecodeState(backbone, adapters, prompts, max_rows=16, max_new_tokens=5)
    for _ in range(5):
        parents = sorted(rng.choices(range(len(rows)), k=rng.randint(1, 16)))
        rows = [(rows[i][0], [*rows[i][1], rng.randrange(3, 200)]) for i in parents]
        state.append_tokens(parents, [tokens[-1] for _, tokens in rows])
        expected = torch.cat([compute_hidden_state(backbone, *row) for row in rows])
        torch.testing.assert_close(state.hidden_state, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("quantization", ["nf4", "none"])
@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_prepacked_bf16_weights_give_the_same_log_probs(
    make_backbone, model_directory, architecture, quantization
):
    backbone = make_backbone(
        model_directory(architecture), precision="bf16", quantization=quantization
    )
    prompt = encode_prompts(backbone)[0]
    expected = compute_next_log_probs(backbone, prompt)
    with torch.inference_mode():
        assert (compute_next_log_probs(backbone, prompt) - expected).abs().mean() < 0.05


def test_replies_do_not_depend_on_the_tokenizer_padding_side(make_backbone):
    backbone, replies = make_backbone(), []
    for side in ("left", "right"):
        backbone.chat.tokenizer.padding_side = side
        replies.append(create_model_policy(backbone, max_new_tokens=4).reply(CONVERSATIONS))
    assert replies[0] == replies[1]


@pytest.mark.parametrize("architecture", ["llama", "t5"])
@pytest.mark.parametrize("cache_factor", [16, 0])
def test_sample_frequencies_match_the_model_at_any_cache_capacity(
    make_backbone, model_directory, monkeypatch, architecture, cache_factor
):
    monkeypatch.setattr(decoder, "CACHE_FACTOR", cache_factor)
    backbone = make_backbone(model_directory(architecture))
    prompt = encode_prompts(backbone)[0]

    def sample_replies():
        policy = create_model_policy(backbone, seed=3, max_new_tokens=2, temperature=2.0, top_k=3)
        return [tuple(reply) for reply in policy.generate_tokens([prompt] * 4000)]

    def get_top_probabilities(tokens):
        top = (compute_next_log_probs(backbone, tokens)[0] / 2).topk(3)
        return zip(top.indices.tolist(), top.values.softmax(0).tolist(), strict=True)

    expected = {
        (first, second): first_probability * second_probability
        for first, first_probability in get_top_probabilities(prompt)
        for second, second_probability in get_top_probabilities([*prompt, first])
    }
    frequencies = {reply: count / 4000 for reply, count in Counter(sample_replies()).items()}
    assert frequencies == pytest.approx(expected, abs=0.025)
    assert sample_replies() == sample_replies()


def test_a_reply_ends_at_its_first_stop_string_even_if_it_spans_tokens(make_backbone):
    backbone = make_backbone()
    letter_ids = torch.tensor([backbone.chat.encode(letter)[0] for letter in "abcdefgh"])
    mask = torch.isin(torch.arange(backbone.config.vocab_size), letter_ids)
    decoding = {"mask": lambda rows: mask, "max_new_tokens": 12}
    [full_reply] = create_model_policy(backbone, **decoding).reply(CONVERSATIONS[:1])
    stop = full_reply[4:6]
    policy = create_model_policy(backbone, stop=["never", stop], **decoding)
    assert policy.reply(CONVERSATIONS[:1]) == [full_reply[: full_reply.index(stop)]]
    assert len(policy.generate_tokens(encode_prompts(backbone))[0]) == full_reply.index(stop) + 2
    assert policy.truncation_counts["cut_replies"] == 0


@pytest.mark.parametrize("guided", [False, True])
def test_only_allowed_tokens_are_generated(make_backbone, guided):
    backbone = make_backbone()
    heads = perturb_parameters(TokenHeads(64, 16, 8, 2)).requires_grad_(False)
    guide = create_guide(backbone, heads, min_p=0) if guided else None
    policy = create_model_policy(
        backbone, guide, allowed_tokens=["x", "y"], max_new_tokens=4, temperature=1
    )
    assert set("".join(policy.reply(CONVERSATIONS * 20))) == {"x", "y"}

    def allow_next_id(rows):
        next_ids = torch.tensor([row[-1] + 1 for row in rows])
        return next_ids[:, None] == torch.arange(len(backbone.chat.tokenizer))

    policy = create_model_policy(backbone, guide, mask=allow_next_id, max_new_tokens=3)
    assert policy.generate_tokens([[5, 6], [9]]) == [[7, 8, 9], [10, 11, 12]]
    policy = create_model_policy(backbone, guide, mask=allow_next_id, allowed_tokens=["x"])
    with pytest.raises(GametapeError, match="allows no token"):
        policy.generate_tokens([[5, 6]])


def test_best_of_n_returns_the_untruncated_sample_with_the_highest_q(make_backbone):
    backbone = make_backbone()
    critic = Critic.new(backbone)
    perturb_parameters(critic.heads)
    config = create_model_policy(backbone, max_new_tokens=2, stop=list("aeiou")).config
    policy = BestOfN(backbone, config, critic, 16, seed=1)
    sampler = BestOfN(backbone, config, critic, 16, seed=1).sampler  # draws the same samples
    prompts = [prompt for prompt in encode_prompts(backbone) for _ in range(16)]
    samples = sampler.generate_tokens(prompts)
    q = critic.evaluate_turns(Turns.from_replies(prompts, samples))[0].detach()
    has_ended = torch.tensor([sampler.has_ended(sample) for sample in samples])
    scores = (q + 1000 * has_ended).view(-1, 16)
    best_indices = scores.argmax(1) + 16 * torch.arange(len(scores))
    assert not has_ended.all()
    expected = [backbone.chat.parse_reply(samples[i], config.stop_strings)[0] for i in best_indices]
    assert policy.reply(CONVERSATIONS) == expected


def test_replies_stop_at_the_context_limit_and_are_counted(make_backbone, model_directory):
    backbone = make_backbone(model_directory("gpt2", n_positions=32))
    policy = create_model_policy(backbone, max_new_tokens=100)
    prompts = encode_prompts(backbone)
    pairs = list(zip(prompts, policy.generate_tokens(prompts), strict=True))
    assert max(len(prompt) + len(reply) for prompt, reply in pairs) == 32
    policy.reply(CONVERSATIONS)
    truncated_count = sum(reply[-1] not in backbone.chat.stop_tokens for _, reply in pairs)
    assert policy.truncation_counts["cut_replies"] == truncated_count > 0

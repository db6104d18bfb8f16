import random

import numpy as np
import pytest

from gametape.episode import Conversation, Episode
from gametape.errors import GametapeError
from gametape.tokens.chat import ChatFormat
from gametape.tokens.store import load_turns, save_turns
from gametape.tokens.turns import TERMINAL, Turns
from tests.support import (
    CHATML,
    create_episode,
    create_tiny_tokenizer,
    create_turns,
    generate_random_episodes,
)

TEMPLATES = {
    "chatml": (CHATML, "<|end|>"),
    "none": (None, "<|eos|>"),
    "closes with EOS": (CHATML + "{% if not add_generation_prompt %}<|eos|>{% endif %}", "<|end|>"),
    "prompt opens a reasoning block": (
        CHATML + "{% if add_generation_prompt %}<think>{% endif %}",
        "<|end|>",
    ),
    "rewrites history": ("{{ messages | length }}" + CHATML, "<|end|>"),
    "instruction brackets": (
        "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
        "{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}",
        "<|eos|>",
    ),
    "strict turns, trimmed": (
        "{% for m in messages %}{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}"
        "{{ raise_exception('roles must alternate') }}{% endif %}"
        "<|start|>{{ 'user' if m.role == 'user' else 'model' }}: {{ m.content | trim }}<|end|>"
        "{% endfor %}{% if add_generation_prompt %}<|start|>model: {% endif %}",
        "<|end|>",
    ),
}


def decode_turn(turns, chat, row):
    """Return the prompt and the reply of the turn at `row`."""
    decode = chat.tokenizer.decode
    [prompt] = turns.get_prompts([row])
    return decode(prompt), decode(turns.get_actions(np.array([row])).token)


@pytest.mark.parametrize("style", TEMPLATES)
def test_prompts_match_inference_and_replies_include_the_end_token(style):
    template, end = TEMPLATES[style]
    chat = ChatFormat(create_tiny_tokenizer(template), 256)
    episodes = generate_random_episodes(random.Random(0), 12)
    turns = create_turns(episodes, chat)
    render = chat.tokenizer.apply_chat_template
    expected = [
        (
            render(e.messages[:i], add_generation_prompt=True, tokenize=False),
            e.messages[i]["content"] + end,
        )
        for e in episodes
        for i in e.turns
    ]
    assert [decode_turn(turns, chat, row) for row in range(len(turns))] == expected


def test_an_episode_is_one_path_and_duplicates_add_no_nodes(chat):
    turns = create_turns([create_episode("red", "go", "blue", "stop")] * 50, chat)
    assert len(turns.tree) == turns.tree.get_depths(turns.last[1]) + 1


def test_only_termination_gives_a_terminal_next_state(chat):
    truncated = create_episode("red", "go", "blue", truncated=True)
    turns = create_turns([create_episode("red", "go", "blue", "stop", "thanks"), truncated], chat)
    assert turns.next_state.tolist() == [turns.state[1], TERMINAL, turns.state[1]]


def test_assistant_messages_may_be_first_consecutive_or_empty(chat):
    messages = [{"role": "assistant", "content": text} for text in ("go", "")]
    turns = create_turns([Episode("e", "e", messages, None)], chat)
    assert [decode_turn(turns, chat, row)[1] for row in range(2)] == ["go<|end|>", "<|end|>"]


def test_a_reply_that_quotes_the_end_token_continues_after_it(chat):
    tokens = (
        create_turns([create_episode("red", "say <|end|> now")], chat)
        .get_actions(np.array([0]))
        .token
    )
    assert chat.decode_tokens(tokens) == "say <|end|> now"
    assert list(tokens).index(chat.end_token) == len(tokens) - 1


def test_a_template_renders_the_pinned_date():
    chat = ChatFormat(create_tiny_tokenizer("{{ strftime_now('%F') }}" + CHATML), 256)
    prompt = chat.encode_prompt(Conversation([{"role": "user", "content": "red"}]))
    assert chat.decode_tokens(prompt.tokens).startswith("2025-01-01")


def test_a_template_without_tools_inlines_calls_and_counts_the_dropped_list(chat):
    tool_episode = create_episode(
        "red", "", tools=[{"type": "function", "function": {"name": "f"}}]
    )
    tool_episode.messages[1]["tool_calls"] = [{"function": {"name": "f", "arguments": {"x": 1}}}]
    turns = create_turns([tool_episode], chat)
    assert '{"name": "f", "arguments": {"x": 1}}' in decode_turn(turns, chat, 0)[1]
    assert turns.truncation_counts["unshown_tool_lists"] == 1


def test_a_template_error_names_the_episode():
    strict = "{% if messages | length > 2 %}{{ raise_exception('too many') }}{% endif %}" + CHATML
    with pytest.raises(GametapeError, match=r"episode e9: .*too many"):
        create_turns(
            [create_episode(*"abcd", name="e9")], ChatFormat(create_tiny_tokenizer(strict), 256)
        )


@pytest.mark.parametrize("limit", range(16, 200, 11))
def test_truncation_preserves_rewards_replies_and_the_first_message(chat, limit):
    texts = ["left", *["go", "red green"] * 12, "stop " * 20]
    long_episode = create_episode(*texts, rewards=list(range(13)))
    limited_chat = ChatFormat(chat.tokenizer, limit)
    turns, full_turns = (
        create_turns([long_episode], limited_chat),
        create_turns([long_episode], ChatFormat(chat.tokenizer, 1000)),
    )
    assert turns.reward.tolist() == list(range(13))
    assert turns.tree.get_depths(np.arange(len(turns.tree))).max() < limit

    truncated_prompts = truncated_replies = 0
    for row, index in enumerate(long_episode.turns):
        prompt, reply = decode_turn(turns, chat, row)
        full_prompt, full_reply = decode_turn(full_turns, chat, row)
        assert prompt.startswith("<|start|>user\nleft") and prompt.endswith("assistant\n")
        assert prompt == chat.tokenizer.decode(
            limited_chat.encode_prompt(long_episode.get_conversation_before(index)).tokens
        )
        assert reply and full_reply.startswith(reply)
        truncated_prompts += prompt != full_prompt
        truncated_replies += reply != full_reply
    assert turns.truncation_counts["shortened_prompts"] == truncated_prompts
    assert turns.truncation_counts["cut_replies"] == truncated_replies


@pytest.mark.parametrize("style", TEMPLATES)
def test_trained_tokens_are_a_prefix_of_the_reply_at_every_limit(style):
    tokenizer, end = create_tiny_tokenizer(TEMPLATES[style][0]), TEMPLATES[style][1]
    for limit in range(16, 110):
        chat, episodes = (
            ChatFormat(tokenizer, limit),
            generate_random_episodes(random.Random(limit), 3),
        )
        turns = create_turns(episodes, chat)
        assert turns.reward.tolist() == [reward for e in episodes for reward in e.rewards]
        assert turns.tree.get_depths(turns.last).max() < limit
        for row, (source, index) in enumerate((e, i) for e in episodes for i in e.turns):
            reply = decode_turn(turns, chat, row)[1]
            assert reply and (source.messages[index]["content"] + end).startswith(reply)
            assert turns.get_prompts([row]) == [
                chat.encode_prompt(source.get_conversation_before(index)).tokens
            ]


def describe_turns(turns):
    """Describe each turn by its tokens, which are independent of the node numbering."""

    def get_tokens(node):
        return None if node == TERMINAL else turns.tree.get_sequences(np.array([node]))[0].tolist()

    is_first = np.diff(turns.episode, prepend=-1) != 0
    columns = (is_first, turns.state, turns.last, turns.next_state, turns.reward, turns.held_out)
    return [
        (first, *map(get_tokens, nodes), reward, held_out)
        for first, *nodes, reward, held_out in zip(*columns, strict=True)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_sampling_concatenation_and_storage_preserve_every_turn(chat, tmp_path, seed):
    episodes = generate_random_episodes(random.Random(seed), 30)
    first, second = (
        create_turns(episodes[:16], chat, episodes[16:20]),
        create_turns(episodes[20:], chat),
    )
    sampled = first.sample_episodes(0.5, np.random.default_rng(seed))
    assert [
        len(set(sampled.episode[sampled.held_out == held_out])) for held_out in (False, True)
    ] == [8, 2]
    assert describe_turns(sampled) == describe_turns(first[np.isin(first.episode, sampled.episode)])

    concatenated = Turns.from_tables([sampled, second])
    assert describe_turns(concatenated) == describe_turns(sampled) + describe_turns(second)
    save_turns(tmp_path / "turns", concatenated)
    assert describe_turns(load_turns(tmp_path / "turns")) == describe_turns(concatenated)


@pytest.mark.parametrize(("texts", "rewards"), [("abcd", [1]), ("ab", [0, 5]), ("ab", [])])
def test_a_reward_count_that_differs_from_the_turn_count_is_rejected(chat, texts, rewards):
    with pytest.raises(GametapeError, match=f"episode e: `rewards` has {len(rewards)} values"):
        create_turns([create_episode(*texts, rewards=rewards)], chat)

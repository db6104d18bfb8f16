"""Structured replies."""

import json
import random
import time

import pytest
import torch

from gametape.api import Actor, Conversation
from gametape.models.values.heads import TokenHeads
from gametape.reply import ToolCall
from gametape.tokens.chat import ChatFormat
from gametape.tokens.reply_parsing import parse_reply_text
from tests.support import (
    create_guide,
    create_model_policy,
    create_tiny_tokenizer,
    perturb_parameters,
)

CONVERSATION = Conversation([{"role": "user", "content": "red"}])
CALL = '{"name": "go", "arguments": {"to": "</tool_call>"}}'
PARSED_CALL = ToolCall("go", {"to": "</tool_call>"})


@pytest.mark.parametrize(
    ("text", "content", "reasoning", "call_count"),
    [
        (" Yes. ", " Yes. ", None, 0),
        ("<think>\nred?\n</think>\n\nYes.", "Yes.", "red?", 0),
        ("<think>\n\n</think>\n\nYes.", "Yes.", None, 0),
        ("red?</think>Yes.", "Yes.", "red?", 0),
        ("<think>red?", "", "red?", 0),
        (
            f"Yes.\n<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>",
            "Yes.",
            None,
            2,
        ),
        (f"<think><tool_call>{CALL}</think>No.", "No.", f"<tool_call>{CALL}", 0),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", None, 2),
        (f"<|python_tag|>{CALL.replace('arguments', 'parameters')}", "", None, 1),
    ],
)
def test_content_reasoning_and_tool_calls_are_separated(text, content, reasoning, call_count):
    parsed = parse_reply_text(text)
    assert (parsed.content, parsed.reasoning) == (content, reasoning)
    assert parsed.tool_calls == (PARSED_CALL,) * call_count


@pytest.mark.parametrize(
    "body",
    [
        CALL[:-1],
        "3",
        '"go"',
        "[]",
        "[1]",
        "{}",
        '{"name": 1}',
        '{"name": "a", "arguments": 1}',
        "[" * 10**5,
    ],
    ids=lambda body: body[:20],
)
def test_a_malformed_tool_call_remains_content(body):
    text = f"Yes. <tool_call>{body}</tool_call>"
    parsed = parse_reply_text(text)
    assert (parsed.content, parsed.tool_calls) == (text, ())


def test_parsing_time_is_linear_in_the_leading_whitespace():
    text, start_time = " " * 100_000 + "Yes.", time.process_time()
    assert parse_reply_text(text).content == text
    assert time.process_time() - start_time < 1  # quadratic backtracking takes far longer


def test_the_tokens_of_a_logged_reply_parse_back_to_its_message(chat):
    rng, prompt = random.Random(0), chat.encode_prompt(CONVERSATION)
    for _ in range(50):
        values = ["".join(rng.choices('a "{}\\\né', k=6)) for _ in range(rng.randint(0, 3))]
        calls = [{"function": {"name": "go", "arguments": {"to": value}}} for value in values]
        message = {"role": "assistant", "content": rng.choice(["", "Yes."]), "tool_calls": calls}
        _, parsed = chat.parse_reply(chat.encode_reply(prompt, message)[:-1])
        assert parsed.content == message["content"]
        assert [call.arguments["to"] for call in parsed.tool_calls] == values


def test_markers_that_are_special_tokens_are_parsed_before_they_are_stripped():
    tokenizer = create_tiny_tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": ["[TOOL_CALLS]"]})
    chat, body = ChatFormat(tokenizer, 256), json.dumps([{"name": "go", "arguments": {}}])
    text, parsed = chat.parse_reply(chat.encode(f"<|start|>Yes.[TOOL_CALLS]{body}"))
    assert text == f"Yes.{body}"
    assert (parsed.content, parsed.tool_calls) == ("Yes.", (ToolCall("go", {}),))


@pytest.mark.parametrize(
    ("decoding", "stop_reason", "text"),
    [
        ({}, "end_token", "xyz"),
        ({"stop": ["yz"]}, "stop_string", "x"),
        ({"max_new_tokens": 2}, "length", "xy"),
    ],
)
def test_a_reply_reports_its_stop_reason_and_token_usage(
    make_backbone, decoding, stop_reason, text
):
    backbone = make_backbone()
    prompt = backbone.chat.encode_prompt(CONVERSATION).tokens
    tokens = [*(backbone.chat.encode(letter)[0] for letter in "xyz"), backbone.chat.end_token]

    def force_tokens(rows):
        return torch.arange(backbone.config.vocab_size) == tokens[len(rows[0]) - len(prompt)]

    [reply] = create_model_policy(backbone, mask=force_tokens, **decoding).generate_replies(
        [CONVERSATION]
    )
    token_count = {"end_token": 4, "stop_string": 3, "length": 2}[stop_reason]
    assert (reply.text, reply.content, reply.stop_reason) == (text, text, stop_reason)
    assert (list(reply.token_ids), reply.prompt_token_count) == (tokens[:token_count], len(prompt))
    assert reply.log_probs is None


@pytest.mark.parametrize("temperature", [0, 2])
def test_log_probs_are_those_of_the_model_and_change_no_sample(make_backbone, temperature):
    backbone = make_backbone()
    decoding = {"temperature": temperature, "max_new_tokens": 3}
    replies = create_model_policy(backbone, **decoding).generate_replies(
        [CONVERSATION] * 8, include_log_probs=True
    )
    assert [r.text for r in replies] == create_model_policy(backbone, **decoding).reply(
        [CONVERSATION] * 8
    )
    prompt = backbone.chat.encode_prompt(CONVERSATION).tokens
    model = backbone.adapters.activate_adapter(Actor(backbone).adapter)
    for reply in replies:
        logits = model(torch.tensor([[*prompt, *reply.token_ids]])).logits[0, len(prompt) - 1 : -1]
        expected = logits.log_softmax(1)[range(len(logits)), list(reply.token_ids)]
        assert reply.log_probs == pytest.approx(expected.tolist(), abs=1e-3)


def test_guided_log_probs_are_the_sampling_frequencies(make_backbone):
    backbone = make_backbone()
    guide = create_guide(backbone, perturb_parameters(TokenHeads(64, 16, 8, 2)), top_k=3, min_p=0)
    policy = create_model_policy(backbone, guide, temperature=1, max_new_tokens=1)
    replies = policy.generate_replies([CONVERSATION] * 4000, include_log_probs=True)
    for reply in {reply.token_ids: reply for reply in replies}.values():
        probability = torch.tensor(reply.log_probs).exp().item()
        assert replies.count(reply) / 4000 == pytest.approx(probability, abs=0.025)

"""Renders chat templates, and defines fallbacks for models that have none."""

import json
import re
from collections.abc import Sequence
from datetime import date
from functools import cache, cached_property
from typing import Any

from jinja2 import TemplateError

from gametape.episode import Message, Tool
from gametape.errors import GametapeError

PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] + ':\\n' + message['content'] }}"
    "{% if message['role'] == 'assistant' %}{{ eos_token }}{% endif %}{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
)
# An encoder receives the conversation as one text, ending in EOS like its pretraining inputs.
ENCODER_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] + ': ' + message['content'] + '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'assistant:' + eos_token }}{% endif %}"
)
# One token before a reply and one after it. A randomly initialised model needs no role names.
BYTE_TEMPLATE = (
    "{% for message in messages %}{% if message['role'] == 'assistant' %}"
    "<|reply|>{{ message['content'] }}<|end|>{% elif message['role'] == 'user' %}"
    "{{ message['content'] }}{% else %}{{ message['content'] + '\\n' }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|reply|>{% endif %}"
)
# Some templates render the current date, which would change the tokens every day.
PINNED_DATE = date(2025, 1, 1)
_CONTENT_PLACEHOLDER = "\0"


class Template:
    """Renders the tokenizer's chat template, which is set to `fallback` if there is none."""

    def __init__(self, tokenizer: Any, fallback: str) -> None:
        tokenizer.chat_template = source = _pin_date(tokenizer.chat_template or fallback)
        self._tokenizer = tokenizer
        self.renders_tools = "tools" in str(source)
        self._renders_tool_calls = "tool_calls" in str(source)
        # Only the built-in templates are known to wrap every message of a role in the same text.
        self._has_fixed_delimiters = source in (PLAIN_TEMPLATE, ENCODER_TEMPLATE, BYTE_TEMPLATE)
        self._get_delimiters = cache(self._render_delimiters)

    def render_messages(
        self, messages: Sequence[Message], tools: Sequence[Tool] | None = None, *, prompt: bool
    ) -> str:
        """With `prompt`, append the generation prompt."""
        messages = ensure_first_message(messages)
        if not self._renders_tool_calls:
            messages = [inline_tool_calls(m) if m.get("tool_calls") else m for m in messages]
        if not self._has_fixed_delimiters:
            return self._apply_template(messages, tools, prompt)
        text = "".join([m["content"].join(self._get_delimiters(m["role"])) for m in messages])
        return text + self._generation_prompt if prompt else text

    @cached_property
    def _generation_prompt(self) -> str:
        text = self._apply_template(ensure_first_message([]), None, True)
        return text.removeprefix(self.render_messages([], prompt=False))

    def _render_delimiters(self, role: str) -> list[str]:
        """Return the text before and the text after the content of a message from `role`."""
        return self._apply_template(
            [{"role": role, "content": _CONTENT_PLACEHOLDER}], None, False
        ).split(_CONTENT_PLACEHOLDER)

    def _apply_template(
        self, messages: list[Message], tools: Sequence[Tool] | None, prompt: bool
    ) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                messages, tools=tools, add_generation_prompt=prompt, tokenize=False
            )
        except TemplateError as error:
            raise GametapeError(
                f"the model's chat template rejects the conversation: {error}"
            ) from error


def ensure_first_message(messages: Sequence[Message]) -> list[Message]:
    """Replace an empty list, which templates cannot render, with one empty user message."""
    return list(messages) or [{"role": "user", "content": ""}]


def inline_tool_calls(message: Message) -> Message:
    """Append the tool calls to the content, for a template that would drop them."""
    calls = [
        f"<tool_call>{json.dumps(call['function'], ensure_ascii=False)}</tool_call>"
        for call in message.get("tool_calls") or ()
    ]
    return {
        "role": message["role"],
        "content": "\n".join(filter(None, [message["content"], *calls])),
    }


def _pin_date(template: Any) -> Any:
    """Substitute `PINNED_DATE` in the template source, so that exports render as in training."""
    if isinstance(template, dict):  # several named templates
        return {name: _pin_date(text) for name, text in template.items()}
    pattern = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(pattern, lambda match: repr(PINNED_DATE.strftime(match[2])), template)

"""Normalises logged messages to the form that chat templates expect."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from gametape.episode import Message
from gametape.logs.records import Fault, Fields, normalize_name
from gametape.logs.value_parsing import is_blank, parse_nested

_ROLES = {
    "system": "system developer",
    "user": "user human customer client visitor prompter",
    "assistant": "assistant gpt bot chatbot model ai agent function_call",
    "tool": "tool function observation function_response",
}


# Registered model versions import this class, so its name and module must not change.
class MessageReader:
    def __init__(self, roles: Mapping[Any, str | None]) -> None:
        """`roles` maps the logs' role names to ours. A role mapped to None is dropped."""
        synonyms = {name: role for role, names in _ROLES.items() for name in names.split()}
        self._roles = {
            normalize_name(name): role for name, role in (synonyms | dict(roles)).items()
        }

    def __call__(self, fields: Fields) -> Message | None:
        role_name = fields.get("role")
        if isinstance(role_name, dict):  # as ChatGPT exports its `author`
            role_name = role_name.get("role")
        key = (
            role_name
            if isinstance(role_name, str) and role_name in self._roles
            else normalize_name(role_name)
        )
        if key not in self._roles:
            if is_blank(role_name):
                raise Fault("a message has no role; name its field in data.fields.role")
            raise Fault(f"unknown role {role_name!r:.40}; map it in data.roles")
        if (role := self._roles[key]) is None:
            return None

        content, calls = fields.get("content"), fields.get("tool_calls")
        if key == "functioncall":  # in ShareGPT, the message text is the call
            content, calls = "", content
        calls = fields.get("function_call") if is_blank(calls) else calls
        message: Message = {"role": role, "content": extract_text(content)}
        if not is_blank(calls) and (calls := parse_nested(calls)):
            message["tool_calls"] = [
                _normalize_tool_call(c) for c in (calls if type(calls) is list else [calls])
            ]
        elif "content" not in fields:
            raise Fault("a message has no 'content'; name its field in data.fields.content")
        reasoning = fields.get("reasoning_content")
        if role == "assistant" and isinstance(reasoning, str) and reasoning.strip():
            message["reasoning_content"] = reasoning
        if role == "tool":  # other roles' names are personal, and no template needs them
            message |= {k: str(fields[k]) for k in ("name", "tool_call_id") if fields.get(k)}
        return message


def drop_reasoning(messages: Iterable[Message]) -> list[Message]:
    """Return the messages as episode ids hash them. Ids and splits do not depend on reasoning."""
    return [{k: v for k, v in message.items() if k != "reasoning_content"} for message in messages]


def extract_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if content is None or content != content:
        return ""
    if isinstance(content, list) and all(isinstance(part, str | dict) for part in content):
        texts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if all(isinstance(text, str) for text in texts):
            return "".join(map(str, texts))
        if any(isinstance(part, dict) and "type" in part for part in content):
            raise Fault("only text parts of a message can be trained on")
    return json.dumps(content, ensure_ascii=False, default=str)


def _normalize_tool_call(call: Any) -> dict[str, Any]:
    if isinstance(call, dict) and "function" not in call:
        call = {"type": "function", "function": call}
    function = call["function"] if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise Fault("a tool call has no function name")
    arguments = function.get("arguments", {})
    # OpenAI logs hold a JSON string, and chat templates expect an object. Malformed arguments are
    # kept as logged.
    with suppress(TypeError, ValueError):
        arguments = from_json(arguments, allow_inf_nan=False)
    return call | {"function": {"name": function["name"], "arguments": arguments}}

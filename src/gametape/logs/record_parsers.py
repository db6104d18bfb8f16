"""Parses records that hold a complete conversation or a preference pair."""

import copy
import json
import re
from typing import Any

from gametape.logs import value_parsing
from gametape.logs.episode_builder import EpisodeBuilder, select_extra_fields
from gametape.logs.messages import MessageReader, drop_reasoning, extract_text
from gametape.logs.records import Fault, FieldReader, Fields

# Anthropic's preference data, in which a conversation is one string.
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")


def is_pair(fields: Fields) -> bool:
    sides = (fields.get("chosen"), fields.get("rejected"))
    return all(isinstance(side, str | list | dict) for side in sides)


def has_messages(fields: Fields) -> bool:
    return isinstance(_parse_list_field(fields, "messages"), list)


def is_message(fields: Fields) -> bool:
    return "role" in fields and ("content" in fields or "tool_calls" in fields)


def is_exchange(fields: Fields) -> bool:
    """Return whether `fields` is a prompt and completion, or an observation and action."""
    has_prompt = "prompt" in fields or "input" in fields
    return (
        has_prompt and "completion" in fields and not (has_messages(fields) or is_message(fields))
    )


def is_kto(fields: Fields) -> bool:
    """Return whether `label` rates the reply. Beside `messages`, a number may be a class id."""
    if "label" not in fields or "reward" in fields:
        return False
    label = str(fields["label"]).strip().lower()
    return label in ("true", "false") or (
        label.removesuffix(".0").isdigit() and is_exchange(fields)
    )


class RecordParser:
    def __init__(self, read_fields: FieldReader, read_message: MessageReader) -> None:
        self.read_fields, self.read_message = read_fields, read_message

    def parse_record(self, fields: Fields, decimal_comma: bool) -> list[EpisodeBuilder]:
        builder = self.create_builder(fields)
        if is_pair(fields):
            return self._parse_pair(builder, fields)
        if is_exchange(fields):
            self.add_exchange(builder, fields)
        else:
            self._add_messages(builder, fields["messages"])
            if builder.messages and builder.messages[-1]["role"] != "assistant":
                self._add_text_or_messages(builder, fields.get("completion"), "assistant")

        _add_record_rewards(builder, fields, decimal_comma)
        return [builder]

    def create_builder(self, fields: Fields) -> EpisodeBuilder:
        """Return a builder with the record's episode-level fields and no turns."""
        conversation = value_parsing.parse_identifier(fields.get("conversation"))
        tools = value_parsing.parse_nested(fields.get("tools"))
        if not (value_parsing.is_blank(tools) or isinstance(tools, list)):
            raise Fault("'tools' must be a list of tool schemas")
        builder = EpisodeBuilder(
            id=value_parsing.parse_identifier(fields.get("id")) or conversation,
            conversation=conversation,
            group=value_parsing.parse_identifier(fields.get("group")) or conversation,
            outcome=select_extra_fields(fields),
            tools=tools if isinstance(tools, list) and tools else None,
            truncated=value_parsing.parse_flag(fields.get("truncated"), "truncated"),
        )
        if system := extract_text(fields.get("system")):
            builder.add_text("system", system)
        return builder

    def add_exchange(self, builder: EpisodeBuilder, fields: Fields) -> None:
        self._add_prompt(builder, fields)
        self._add_text_or_messages(builder, fields["completion"], "assistant")

    def _add_prompt(self, builder: EpisodeBuilder, fields: Fields) -> None:
        if isinstance(history := _parse_list_field(fields, "history"), list):  # Alpaca's pairs
            self._add_messages(
                builder, [m for h in history for m in (h if type(h) is list else [h])]
            )
        prompt, extra = fields.get("prompt"), fields.get("input")
        if isinstance(prompt, str) and (extra_text := extract_text(extra)):
            prompt = f"{prompt}\n\n{extra_text}"
        prompt = extra if prompt is None else prompt
        self._add_text_or_messages(
            builder, _strip_history(builder, prompt) if type(prompt) is str else prompt, "user"
        )

    def _parse_pair(self, shared_prefix: EpisodeBuilder, fields: Fields) -> list[EpisodeBuilder]:
        builders = []
        for side, reward in (("chosen", 1.0), ("rejected", 0.0)):
            builder, side_builder = copy.deepcopy(shared_prefix), EpisodeBuilder()
            self._add_text_or_messages(side_builder, _parse_dialogue(fields[side]), "assistant")
            if all(message["role"] != "user" for message in side_builder.messages):
                if "prompt" in fields or "input" in fields:
                    self._add_prompt(
                        builder, fields | {"prompt": _parse_dialogue(fields.get("prompt"))}
                    )
                elif has_messages(fields):
                    self._add_messages(builder, fields["messages"])
            for message in side_builder.messages:
                builder.add_message(message)
            builder.outcome["reward"], builder.side = reward, side
            builders.append(builder)
        pair = json.dumps([drop_reasoning(builder.messages) for builder in builders], default=str)
        for builder in builders:
            builder.pair = pair
        return builders

    def _add_text_or_messages(self, builder: EpisodeBuilder, value: Any, role: str) -> None:
        """Add `value` as text from `role`, unless it consists of messages with their own roles."""
        items = value if isinstance(value, list) else [value]
        if items and all(
            isinstance(item, dict) and "role" in self.read_fields(item) for item in items
        ):
            self._add_messages(builder, items)
        elif value is not None and (value != "" or role == "assistant"):
            builder.add_text(role, extract_text(value))

    def _add_messages(self, builder: EpisodeBuilder, items: list[Any]) -> None:
        # In trlx the prompt comes first, and a single string is a reply without a prompt.
        speakers = ("user", "assistant") if len(items) > 1 else ("assistant",)
        for i, item in enumerate(items):
            try:
                if isinstance(item, str):
                    builder.add_text(speakers[i % 2], item)
                elif not isinstance(item, dict):
                    raise Fault(f"{item!r:.40} is not a message")
                elif is_exchange(fields := self.read_fields(item)):
                    self.add_exchange(builder, fields)
                    builder.add_message(None, parse_annotations(fields))
                    if i == len(items) - 1:
                        apply_final_transition(builder, fields)
                else:
                    builder.add_message(
                        self.read_message(fields),
                        parse_annotations(fields) if len(item) > 2 else None,
                    )
            except Fault as error:
                raise Fault(f"messages[{i}]: {error}") from error


def _add_record_rewards(builder: EpisodeBuilder, fields: Fields, decimal_comma: bool) -> None:
    """Each of `rewards` and `reward` may be a per-turn list or an episode-level number."""
    has_reward = False
    for name in ("rewards", "reward"):
        value = value_parsing.parse_nested(fields.get(name))
        if isinstance(value, list):
            builder.set_turn_rewards([value_parsing.parse_number(item, name) for item in value])
        elif (reward := value_parsing.parse_number(value, name, decimal_comma)) is None:
            continue
        elif (other := builder.outcome.setdefault("reward", reward)) != reward:
            raise Fault(f"'rewards' is {other:g} and 'reward' is {reward:g}; remove one of them")
        has_reward = True
    if not has_reward and is_kto(fields):
        builder.outcome["reward"] = float(value_parsing.parse_flag(fields["label"], "label"))


def parse_annotations(fields: Fields, decimal_comma: bool = False) -> Fields:
    reward = value_parsing.parse_number(fields.get("reward"), "reward", decimal_comma)
    return select_extra_fields(fields) | ({} if reward is None else {"reward": reward})


def apply_final_transition(builder: EpisodeBuilder, last: Fields) -> None:
    """Mark the episode as truncated if its last transition is not terminal."""
    if "done" in last:
        builder.truncated = not value_parsing.parse_flag(last["done"], "done")
    builder.truncated |= value_parsing.parse_flag(last.get("truncated"), "truncated")
    if builder.truncated and (
        text := _strip_history(builder, extract_text(last.get("next_observation")))
    ):
        builder.add_text("user", text)


def _strip_history(builder: EpisodeBuilder, observation: str) -> str:
    """Remove the conversation so far from an observation that repeats it."""
    history, end = [m["content"].strip() for m in builder.messages if m["role"] != "system"], 0
    if not (len(history) > 1 and history[0] and observation.lstrip().startswith(history[0])):
        return observation
    for text in history:
        if (start := observation.find(text, end)) < 0:
            return observation
        end = start + len(text)
    return observation[end:].strip()


def _parse_list_field(fields: Fields, field: str) -> Any:
    if isinstance(fields.get(field), str):
        fields[field] = value_parsing.parse_nested(fields[field])
    return fields.get(field)


def _parse_dialogue(value: Any) -> Any:
    """Return the messages that a string encodes, or else `value`."""
    if not isinstance(value, str):
        return value
    if value.startswith(('[{"', "[{'")):
        return value_parsing.parse_nested(value)
    if not _SPEAKER.match(value):
        return value
    parts = _SPEAKER.split(value)
    messages = zip(parts[1::2], parts[2::2], strict=True)
    return [{"role": role, "content": text} for role, text in messages if text]

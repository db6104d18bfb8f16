"""Reads users' logs into episodes."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from os import PathLike
from typing import Any

from gametape.episode import Episode
from gametape.errors import GametapeError
from gametape.logs.episode_builder import EXTRA_FIELD_PREFIX, EpisodeBuilder
from gametape.logs.formats import read_records
from gametape.logs.messages import MessageReader, drop_reasoning
from gametape.logs.outcomes import Outcomes
from gametape.logs.record_parsers import RecordParser, has_messages, is_exchange, is_pair
from gametape.logs.records import Fault, FieldReader, Record
from gametape.logs.redaction import redact_name, redact_value
from gametape.logs.settings import DataSettings
from gametape.logs.sources import find_source
from gametape.logs.tables import Table, is_row

_encode_json = json.JSONEncoder(sort_keys=True, default=str).encode


class Logs:
    """An iterable of episodes. After iteration, `counts` has what was skipped or redacted."""

    def __init__(
        self,
        source: str | PathLike[str],
        settings: DataSettings = DataSettings(),
        *,
        keep: Iterable[str] = (),
        strict: bool = True,
    ) -> None:
        """`keep` names additional fields to store in `Episode.fields`.

        If `strict`, each of them, and each name in `settings.fields`, must occur in some record.
        """
        self.source, self.settings = str(source), settings
        self._extra_fields, self._strict = sorted(keep), strict
        self.counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Episode]:
        self.counts.clear()
        read_fields = FieldReader(
            self.settings.fields | {EXTRA_FIELD_PREFIX + name: name for name in self._extra_fields}
        )
        files, outcomes = find_source(self.source).files, None
        if self.settings.outcomes:
            tables = find_source(self.settings.outcomes).files
            outcomes = Outcomes(tables, read_fields, self.settings.outcomes)
            table_paths = {table.resolve() for table in tables}
            files = [file for file in files if file.resolve() not in table_paths] or files

        copy_counts, episode_count = Counter[str](), 0
        for record, builder in self._parse_records(
            chain.from_iterable(map(read_records, files)), read_fields
        ):
            try:
                if outcomes:
                    outcomes.join_outcome(builder)
            except Fault as error:
                raise record.create_error(error) from error
            if not builder.annotations:
                self.counts["skipped_no_assistant_message"] += 1
            elif episode_count == self.settings.max_episodes:
                self.counts["skipped_past_max_episodes"] += 1
            else:
                episode_count += 1
                yield self._build_episode(builder, copy_counts)

        if not episode_count:
            raise GametapeError(f"{self.source}: no conversation with an assistant message")
        if outcomes and (unused := outcomes.count_unused()):
            self.counts["outcomes_without_conversation"] = unused
        for field, name in read_fields.unseen.items() if self._strict else ():
            setting = (
                "rewards.components"
                if field.startswith(EXTRA_FIELD_PREFIX)
                else f"data.fields.{field}"
            )
            raise GametapeError(f"{setting}: nothing in {self.source} has a field '{name}'")

    def _parse_records(
        self, records: Iterable[Record], read_fields: FieldReader
    ) -> Iterator[tuple[Record, EpisodeBuilder]]:
        parser = RecordParser(read_fields, MessageReader(self.settings.roles))
        with closing(Table(parser, self.counts)) as table:
            for record in records:
                try:
                    value = _wrap_messages(record.value)
                    fields = read_fields(value)
                    if has_messages(fields) or is_pair(fields) or not is_row(fields):
                        _check_shape(fields, value)
                        for builder in parser.parse_record(fields, record.decimal_comma):
                            yield record, builder
                    else:
                        table.add_row(record, fields)
                except Fault as error:
                    raise record.create_error(error) from error
            yield from table.build_conversations(self.settings.reward_per, self.source)

    def _build_episode(self, builder: EpisodeBuilder, copy_counts: Counter[str]) -> Episode:
        text: list[Any] = [
            builder.tools,
            builder.messages,
            builder.get_extra_fields(self._extra_fields),
        ]
        name, group = builder.id, builder.group
        if self.settings.redact:
            text = redact_value(text, self.counts)
            name, group = name and redact_name(name), group and redact_name(group)
        tools, messages, fields = text
        if not name:
            # The id is a content hash, so adding lines moves no episode to another split. Copies
            # are numbered, because equal conversations are separate samples.
            digest = _hash_text(builder.pair or _encode_json(drop_reasoning(builder.messages)))
            copy_counts[digest + builder.side] += 1
            name = f"{digest}-{copy_counts[digest + builder.side]}"
        return Episode(
            id=f"{name}/{builder.side}" if builder.pair else name,
            group=group or name,
            messages=messages,
            rewards=builder.get_rewards(),
            truncated=builder.truncated,
            tools=tools,
            fields=json.loads(_encode_json(fields)) if fields else {},
            pair=builder.pair and _hash_text(builder.pair),
        )


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _wrap_messages(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | list):
        raise Fault(f"{value!r:.40} is not a conversation")
    return value if isinstance(value, dict) else {"messages": value}


def _check_shape(fields: dict[str, Any], value: dict[str, Any]) -> None:
    if has_messages(fields) or is_pair(fields) or is_exchange(fields):
        return
    if "messages" in fields:
        raise Fault(f"the messages must be a list, not {fields['messages']!r:.40}")
    raise Fault(
        f"no conversation is found in the fields {', '.join(map(repr, value)):.200}. It needs "
        "messages, prompt and completion, chosen and rejected, or role and content; map the "
        "names in data.fields"
    )

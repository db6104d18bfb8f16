"""Groups rows of single messages or transitions, in any order and any file, into conversations."""

import pickle
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, Literal

from gametape.errors import GametapeError
from gametape.logs import value_parsing
from gametape.logs.episode_builder import EpisodeBuilder
from gametape.logs.record_parsers import (
    RecordParser,
    apply_final_transition,
    has_messages,
    is_exchange,
    is_kto,
    is_message,
    parse_annotations,
)
from gametape.logs.records import Fault, Fields, Record

RewardScope = Literal["episode", "turn"]
_ROLE_ORDER = {"system": 0, "user": 1, "assistant": 2, "tool": 3}


def is_row(fields: Fields) -> bool:
    """Return whether the record is a single message or transition of a conversation."""
    if not is_exchange(fields):
        return is_message(fields) and not has_messages(fields)
    if isinstance(fields.get("prompt"), list) or is_kto(fields):  # its history is in its prompt
        return False
    names = fields.keys()
    return bool(names & {"conversation", "done", "next_observation"}) or names >= {"id", "index"}


@dataclass(slots=True)
class _Row:
    record: Record
    fields: Fields
    annotation: Fields
    message: dict[str, Any] | None
    """None for a transition, and for a role that is dropped."""


class Table:
    """Buffers rows in a temporary SQLite database, because any row may join any conversation."""

    def __init__(self, parser: RecordParser, counts: Counter[str]) -> None:
        self._parser, self._counts = parser, counts
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE rows (conversation, reward, others, row)")
        self._conversation_indices: dict[str, int] = {}
        self._anonymous_index = -1
        self._has_messages = False

    def close(self) -> None:
        self._database.close()

    def add_row(self, record: Record, fields: Fields) -> None:
        is_message_row = is_message(fields)
        self._has_messages |= is_message_row
        message = self._parser.read_message(fields) if is_message_row else None
        # `FieldReader` maps a column named `conversation` to `messages`.
        raw_id = fields.get("conversation", fields.get("messages", fields.get("id")))
        if name := value_parsing.parse_identifier(raw_id):
            fields["id"], index = (
                name,
                self._conversation_indices.setdefault(name, len(self._conversation_indices)),
            )
        elif is_message_row or "done" not in fields:
            raise Fault("the row has no conversation id; name it in data.fields.conversation")
        else:
            index = self._anonymous_index
            self._anonymous_index -= any(
                value_parsing.parse_flag(fields.get(end), end) for end in ("done", "truncated")
            )
        annotation = parse_annotations(fields, record.decimal_comma)
        is_other_role = is_message_row and not (message and message["role"] == "assistant")
        location = (record.file, record.unit, record.number)
        self._database.execute(
            "INSERT INTO rows VALUES (?, ?, ?, ?)",
            (
                index,
                annotation.get("reward"),
                is_other_role,
                pickle.dumps((location, fields, annotation, message)),
            ),
        )

    def build_conversations(
        self, reward_per: RewardScope | None, source: str
    ) -> Iterator[tuple[Record, EpisodeBuilder]]:
        self._database.execute("CREATE INDEX conversations ON rows (conversation)")
        scope = reward_per or self._infer_reward_scope(source)
        for stored in self._iterate_groups("row"):
            rows = [
                _Row(Record(None, *location), *rest)
                for location, *rest in (pickle.loads(row) for _, row in stored)
            ]
            try:
                yield rows[0].record, self._build_conversation(self._sort_rows(rows), scope)
            except Fault as error:
                raise rows[0].record.create_error(f"in this conversation, {error}") from error

    def _iterate_groups(self, columns: str) -> Iterator[list[Any]]:
        for condition, order in (("conversation >= 0", "ASC"), ("conversation < 0", "DESC")):
            query = f"WHERE {condition} ORDER BY conversation {order}, rowid"
            rows = self._database.execute(f"SELECT conversation, {columns} FROM rows {query}")
            yield from (list(group) for _, group in groupby(rows, itemgetter(0)))

    def _infer_reward_scope(self, source: str) -> RewardScope:
        """Detect an episode outcome that a join has copied to every row, so that it counts once."""
        multi_reward_count = repeated_count = all_roles_count = later_row_count = 0
        values = set[float]()
        for rows in self._iterate_groups("reward, others"):
            rewards = [
                (reward, is_other_role) for _, reward, is_other_role in rows if reward is not None
            ]
            distinct_rewards = {
                reward for reward, is_other_role in rewards if reward or not is_other_role
            }
            later_row_count += any(reward is not None for _, reward, _ in rows[1:])
            values |= distinct_rewards if len(values) < 2 else set()
            if (
                any(distinct_rewards)
                and sum(reward in distinct_rewards for reward, _ in rewards) > 1
            ):
                multi_reward_count += 1
                repeated_count += len(distinct_rewards) == 1
                all_roles_count += len(distinct_rewards) == 1 and any(
                    reward and is_other_role for reward, is_other_role in rewards
                )
        if not later_row_count or 0 < all_roles_count == multi_reward_count:
            return "episode"
        is_step_cost = len(values) == 1 and not self._has_messages
        if (
            repeated_count > 0.9 * multi_reward_count or all_roles_count > 0.5 * multi_reward_count
        ) and not is_step_cost:
            raise GametapeError(
                f"{source}: the reward repeats from row to row "
                f"in {repeated_count:,} of {multi_reward_count:,} "
                "conversations. Set data.reward_per to 'episode' if it is one outcome, or to "
                "'turn' if each row has its own reward"
            )
        return "turn"

    def _sort_rows(self, rows: list[_Row]) -> list[_Row]:
        columns = [_read_sort_keys(rows, field) for field in ("index", "date", "time")]
        if not (
            sort_columns := [r for r in columns if r]
            or [r for r in [_read_sort_keys(rows, "row")] if r]
        ):
            return rows
        keys = [
            [[column[i][date_order] for column in sort_columns] for i in range(len(rows))]
            for date_order in (0, 1)
        ]
        for date_order in keys:  # an ambiguous date format is resolved by the file order
            if all(a <= b for a, b in pairwise(date_order)):
                return rows
        if all(a >= b for date_order in keys for a, b in pairwise(date_order)):
            return rows[::-1]

        def sort_indices(date_order: list[list[float]]) -> list[int]:
            roles = [_ROLE_ORDER[row.message["role"]] if row.message else 0 for row in rows]
            return sorted(range(len(rows)), key=lambda i: (date_order[i], roles[i]))

        if (month_first := sort_indices(keys[0])) != sort_indices(keys[1]):
            raise Fault(
                "the order depends on whether dates are day first; write them as 2025-01-31"
            )
        self._counts["tied_rows"] += len(rows) - len({tuple(key) for key in keys[0]})
        return [rows[i] for i in month_first]

    def _build_conversation(self, rows: list[_Row], scope: RewardScope) -> EpisodeBuilder:
        episode_fields: Fields = {}
        for row in rows:
            episode_fields |= {
                field: v for field, v in row.fields.items() if not value_parsing.is_blank(v)
            }
        builder = self._parser.create_builder(episode_fields)
        rewards = {row.annotation["reward"] for row in rows if "reward" in row.annotation}
        if scope == "episode" and rewards:
            if len(outcomes := rewards - {0} or {0}) > 1:
                raise Fault(f"the outcome is both {min(outcomes):g} and {max(outcomes):g}")
            builder.outcome["reward"] = outcomes.pop()
        for row in rows:
            if scope == "episode":
                row.annotation.pop("reward", None)
            if is_exchange(row.fields):
                self._parser.add_exchange(builder, row.fields | {"history": None})
            builder.add_message(row.message, row.annotation)
        if is_exchange(rows[-1].fields):
            apply_final_transition(builder, rows[-1].fields)
        return builder


def _read_sort_keys(rows: list[_Row], field: str) -> list[tuple[float, float]] | None:
    """Return each row's sort key from one column. A blank value takes the previous row's key."""
    keys = [value_parsing.parse_timestamps(row.fields.get(field)) for row in rows]
    if not (latest := next(filter(None, keys), None)):
        return None
    filled = []
    for key in keys:
        filled.append(latest := key or latest)
    return filled

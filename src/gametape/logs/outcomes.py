"""Joins a separate table of outcomes to the conversations, by id."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from gametape.errors import GametapeError
from gametape.logs import value_parsing
from gametape.logs.episode_builder import EpisodeBuilder
from gametape.logs.formats import read_records
from gametape.logs.record_parsers import parse_annotations
from gametape.logs.records import Fault, FieldReader, Fields, Record


class Outcomes:
    def __init__(self, files: Iterable[Path], read_fields: FieldReader, source: str) -> None:
        self._source, self._read_fields = source, read_fields
        self._by_id: dict[str, Fields] = {}
        self._joined_ids: set[str] = set()
        for record in (record for file in files for record in read_records(file)):
            try:
                self._add_record(record)
            except Fault as error:
                raise record.create_error(error) from error
        if not any(self._by_id.values()):
            raise GametapeError(
                f"{source}: no outcomes found; name the column in data.fields.reward"
            )

    def _add_record(self, record: Record) -> None:
        if not isinstance(record.value, Mapping):
            raise Fault("an outcome must be an object")
        fields = self._read_fields(record.value)
        raw_id = fields.get("outcome_id", fields.get("conversation", fields.get("id")))
        if not (episode_id := value_parsing.parse_identifier(raw_id)):
            raise Fault("the outcome has no id; name that column in data.fields.outcome_id")
        annotation = parse_annotations(fields, record.decimal_comma)
        stored = self._by_id.setdefault(episode_id, {})
        if any(stored.setdefault(field, value) != value for field, value in annotation.items()):
            raise Fault(f"'{episode_id:.40}' already has a different outcome")

    def join_outcome(self, builder: EpisodeBuilder) -> None:
        episode_id = next(
            (
                episode_id
                for episode_id in (builder.id, builder.conversation)
                if episode_id in self._by_id
            ),
            None,
        )
        if episode_id is None:
            return
        annotation = self._by_id[episode_id]
        logged_reward = builder.outcome.get("reward")
        if logged_reward is not None and logged_reward != annotation.get("reward", logged_reward):
            raise Fault(
                f"its reward is {logged_reward:g} here, "
                f"and {annotation['reward']:g} in {self._source}"
            )
        builder.outcome |= annotation
        self._joined_ids.add(episode_id)

    def count_unused(self) -> int:
        """Return how many outcomes matched no conversation. Call after all joins."""
        if not self._joined_ids:
            raise GametapeError(
                f"{self._source}: none of its ids, such as '{next(iter(self._by_id)):.40}', is a "
                "conversation's. Name the columns in data.fields.id and data.fields.outcome_id"
            )
        return len(self._by_id) - len(self._joined_ids)

"""Deal or No Deal: scenarios, scoring, the message format, and conversion of rows to episodes."""

import gzip
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gametape.episode import Episode, Message

ITEMS = ("book", "hat", "ball")
SELECTION = "<selection>"
SHARE_PROMPT = "<share>"
NO_DEAL = "no deal"
FILE_STEMS = {"train": "train", "validation": "val", "test": "test"}

ROW_PATTERN = re.compile(
    r"<input> (.+) </input> <dialogue> (.+) </dialogue> <output> (.+) </output> "
    r"<partner_input> (.+) </partner_input>"
)
SHARE_PATTERN = re.compile(" ".join(f"{item}s=([0-9])" for item in ITEMS))
ITEM_PATTERN = re.compile(rf"\b(?:basket)?({'|'.join(ITEMS)})(s?)\b")

Amounts = tuple[int, ...]
"""One integer for each of `ITEMS`."""


@dataclass(frozen=True)
class Scenario:
    counts: Amounts
    values: tuple[Amounts, Amounts]
    """The private values of seat 0 (`YOU` in a row) and seat 1 (`THEM`)."""
    first_seat: int

    @property
    def key(self) -> str:
        """An identifier that is independent of the seat order."""
        return repr((self.counts, sorted(self.values)))

    def compute_value(self, seat: int, share: Amounts) -> int:
        return sum(amount * value for amount, value in zip(share, self.values[seat], strict=True))

    def is_partition(self, first: Amounts, second: Amounts) -> bool:
        """Return whether the two shares sum to `counts` exactly."""
        return tuple(a + b for a, b in zip(first, second, strict=True)) == self.counts


@dataclass(frozen=True)
class Row:
    """One human dialogue, as observed by seat 0."""

    scenario: Scenario
    utterances: tuple[str, ...]
    """The seats alternate, starting with `scenario.first_seat`. The last one is `SELECTION`."""
    share: Amounts | None
    failure_marker: str | None

    @property
    def reward(self) -> int:
        return 0 if self.share is None else self.scenario.compute_value(0, self.share)

    @property
    def dialogue_id(self) -> str:
        """An identifier that is equal for both sides of one dialogue."""
        return hashlib.sha256(repr((self.scenario.key, self.utterances)).encode()).hexdigest()[:16]


def parse_row(line: str) -> Row:
    if not (match := ROW_PATTERN.fullmatch(line.strip())):
        raise ValueError(f"line does not match the Deal or No Deal row format: {line!r}")
    own_input, dialogue, output, partner_input = match.groups()
    own, partner = (tuple(map(int, text.split())) for text in (own_input, partner_input))
    scenario = Scenario(own[::2], (own[1::2], partner[1::2]), int(dialogue.startswith("THEM:")))
    utterances = tuple(turn.partition(": ")[2] for turn in dialogue.split(" <eos> "))
    fields = output.split()[: len(ITEMS)]
    if fields[0].startswith("<"):
        return Row(scenario, utterances, None, fields[0])
    return Row(scenario, utterances, tuple(int(field.split("=")[1]) for field in fields), None)


def load_rows(data_directory: Path, split: str) -> list[Row]:
    """Read `deal_or_no_deal/<stem>.txt`, or its gzip-compressed copy."""
    path = data_directory / "deal_or_no_deal" / f"{FILE_STEMS[split]}.txt"
    compressed_path = path.with_suffix(".txt.gz")
    content = path.read_bytes() if path.exists() else gzip.decompress(compressed_path.read_bytes())
    return [parse_row(line) for line in content.decode().splitlines()]


def format_share(share: Amounts) -> str:
    return " ".join(f"{item}s={amount}" for item, amount in zip(ITEMS, share, strict=True))


def parse_share(reply: str) -> Amounts | None:
    match = SHARE_PATTERN.fullmatch(reply.strip())
    return tuple(map(int, match.groups())) if match else None


def format_system_prompt(scenario: Scenario, seat: int) -> str:
    fields = zip(ITEMS, scenario.counts, scenario.values[seat], strict=True)
    return " ".join(f"{item}s={count} {item}_value={value}" for item, count, value in fields)


def build_messages(scenario: Scenario, utterances: Sequence[str], seat: int) -> list[Message]:
    """Return the conversation that `seat` observes. It ends in `SHARE_PROMPT` after `SELECTION`."""
    messages = [{"role": "system", "content": format_system_prompt(scenario, seat)}]
    for index, utterance in enumerate(utterances, start=scenario.first_seat):
        role = "assistant" if index % 2 == seat else "user"
        messages.append({"role": role, "content": utterance})
    if utterances and utterances[-1] == SELECTION:
        if messages[-1]["role"] == "user":
            messages[-1]["content"] += f" {SHARE_PROMPT}"
        else:
            messages.append({"role": "user", "content": SHARE_PROMPT})
    return messages


def build_episode(row: Row, episode_id: str, group: str) -> Episode:
    """Return seat 0's episode, with `row.reward` on its last assistant turn."""
    messages = build_messages(row.scenario, row.utterances, 0)
    if row.share is not None:
        messages.append({"role": "assistant", "content": format_share(row.share)})
    elif row.failure_marker == "<no_agreement>":  # the participant declared that there is no deal
        messages.append({"role": "assistant", "content": NO_DEAL})
    else:
        # <disagree> and <disconnect> do not record the share. The episode terminates at the last
        # utterance, so the critic gets the reward of 0 and SFT gets no invented target.
        messages.pop()
    turn_count = sum(message["role"] == "assistant" for message in messages)
    rewards = [float(row.reward * (index == turn_count - 1)) for index in range(turn_count)]
    return Episode(episode_id, group, messages, rewards)


def permute_items(row: Row, order: Sequence[int]) -> Row:
    """Rename item `order[i]` to `ITEMS[i]`. The rules are symmetric, so the reward is unchanged."""
    if list(order) == sorted(order):
        return row
    names = {ITEMS[source]: item for source, item in zip(order, ITEMS, strict=True)}

    def permute_amounts(amounts: Amounts) -> Amounts:
        return tuple(amounts[source] for source in order)

    def rename_items(utterance: str) -> str:
        return ITEM_PATTERN.sub(lambda match: names[match[1]] + match[2], utterance)

    own_values, partner_values = map(permute_amounts, row.scenario.values)
    counts = permute_amounts(row.scenario.counts)
    return replace(
        row,
        scenario=Scenario(counts, (own_values, partner_values), row.scenario.first_seat),
        utterances=tuple(map(rename_items, row.utterances)),
        share=row.share and permute_amounts(row.share),
    )


def build_episodes(
    rows: Sequence[Row], split: str, item_orders: Sequence[Sequence[int]] = ((0, 1, 2),)
) -> list[Episode]:
    """Return one episode per row and item order. All episodes of a dialogue share a group."""
    return [
        build_episode(permute_items(row, order), f"{split}-{index}-{order_index}", row.dialogue_id)
        for index, row in enumerate(rows)
        for order_index, order in enumerate(item_orders)
    ]

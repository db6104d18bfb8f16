"""Writes `report.html`: one page without scripts or requests, with all log text escaped."""

import csv
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gametape.episode import Episode
from gametape.evaluation.credit import Credit
from gametape.evaluation.table import get_user_prefixes, select_decimal_count
from gametape.models.assessment import Assessment
from gametape.rewards.transcripts import format_message
from gametape.selfplay.league_state import LeagueState

SAMPLE_TURN_COUNT, SAMPLE_EPISODE_COUNT, MAX_TEXT_LENGTH = 6, 12, 2000
SampleTurn = tuple[Episode, int]
"""An episode, and the message index of one of its turns."""
Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def from_values(cls, values: Sequence[float], margin: float = 0.05) -> "Axis":
        low, high = min(values, default=0), max(values, default=1)
        padding = margin * (high - low) if high > low else abs(high) / 2 or 1
        return cls(low - padding, high + padding)

    def to_percent(self, value: float) -> float:
        """Map the axis range to 0 to 100."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[float]:
        target_step = (self.high - self.low) / 6
        step = next(
            s
            for m in (1, 2, 5, 10)
            if (s := m * 10 ** math.floor(math.log10(target_step))) >= target_step
        )
        return [
            i * step for i in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        ]


def sample_turns(episodes: Sequence[Episode]) -> list[SampleTurn]:
    """Sample distinct turns at which to compare the policies' replies."""
    rng = random.Random(0)
    sampled = ((episode, rng.choice(episode.turns)) for episode in episodes)
    distinct = list({repr(e.messages[:index]): (e, index) for e, index in sampled}.values())
    return rng.sample(distinct, min(len(distinct), SAMPLE_TURN_COUNT))


def write_report(
    path: Path,
    scores: Mapping[str, Mapping[str, Any]],
    critic: Mapping[str, Mapping[str, Any]],
    curves: Mapping[str, Path],
    turns: Sequence[SampleTurn],
    replies: Mapping[str, Sequence[str]],
    credits: Sequence[Credit],
    league: LeagueState | None = None,
    assessment: Assessment | None = None,
) -> None:
    """`curves` has each stage's curve directory, and `replies` each policy's replies at `turns`."""
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"format_message": format_message, "truncate_text": _truncate_text}
    bounds = [s[end] for s in scores.values() for end in ("low", "high") if s[end] is not None]
    examples = _select_examples(credits)
    page = environment.get_template("report.html.jinja").render(
        scores=scores,
        returns=Axis.from_values(bounds),
        decimals=select_decimal_count(scores),
        users=get_user_prefixes(scores),
        critic=critic,
        charts=[
            chart for stage, directory in curves.items() for chart in _load_charts(stage, directory)
        ],
        league=league,
        assessment=assessment,
        create_axis=Axis.from_values,
        league_charts=_build_league_charts(league) if league else [],
        sample_turns=turns,
        replies=replies,
        credits=examples,
        max_advantage=max((np.abs(credit.advantages).max() for credit in examples), default=0) or 1,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def _truncate_text(text: str) -> str:
    excess = len(text) - MAX_TEXT_LENGTH
    return text if excess <= 0 else f"{text[:MAX_TEXT_LENGTH]}… ({excess:,} more characters)"


def _select_examples(credits: Sequence[Credit]) -> list[Credit]:
    """Return distinct episodes, evenly spaced from the highest total advantage to the lowest."""
    distinct = {repr(credit.episode.messages): credit for credit in credits}.values()
    ranked = sorted(distinct, key=lambda credit: -credit.advantages.sum())
    indices = np.linspace(0, len(ranked) - 1, min(len(ranked), SAMPLE_EPISODE_COUNT))
    return [ranked[round(index)] for index in indices]


def _load_charts(stage: str, directory: Path) -> list[dict[str, Any]]:
    phases: dict[str, dict[str, Points]] = {}
    for file in sorted(directory.glob("*.csv")):
        phase = file.stem.removesuffix("_held_out")
        _, *rows = csv.reader(file.read_text(encoding="utf-8").splitlines())
        line = "training" if phase == file.stem else "held-out"
        phases.setdefault(phase, {})[line] = [(float(step), float(loss)) for step, loss in rows]
    return [_build_chart(f"{stage}: {phase}", lines) for phase, lines in phases.items()]


def _build_league_charts(league: LeagueState) -> list[dict[str, Any]]:
    return [
        _build_chart(name, {"held-out": league.get_curve(name)}) for name in league.metric_names
    ]


def _build_chart(title: str, lines: Mapping[str, Sequence[tuple[float, float]]]) -> dict[str, Any]:
    return {
        "title": title.replace("_", " "),
        "lines": lines,
        "x": Axis.from_values([0, *(x for line in lines.values() for x, _ in line)], 0),
        "y": Axis.from_values([y for line in lines.values() for _, y in line]),
    }

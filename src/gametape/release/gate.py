"""Selects the challenger, and decides from its measured gains whether it becomes champion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gametape.evaluation.intervals import Estimate
from gametape.export.manifest import SELFPLAY


@dataclass(frozen=True)
class GateResult:
    promoted: bool
    reason: str
    gains: Mapping[str, Estimate] = field(default_factory=dict)
    """The challenger's gain over each baseline."""
    evidence: str | None = None

    def to_dict(self) -> dict[str, Any]:
        metrics = {
            f"over_{baseline}/{name}": value
            for baseline, gain in self.gains.items()
            for name, value in (("gain", gain.mean), ("low", gain.low), ("high", gain.high))
        }
        return {
            "promoted": self.promoted,
            "reason": self.reason,
            "evidence": self.evidence,
            **metrics,
        }

    def __str__(self) -> str:
        return f"{'Promoted to champion' if self.promoted else 'Not promoted'}: {self.reason}."


@dataclass(frozen=True)
class Candidate:
    """An export to register and evaluate in the gate."""

    method: str
    selection_reason: str
    directory: Path
    model_name: str
    role: str | None = None


def list_candidates(
    exports_directory: Path,
    model_name: str,
    scores: Mapping[str, Mapping[str, Any]],
    methods: Sequence[str],
    roles: Sequence[str],
) -> Iterator[Candidate]:
    """Yield the best of `methods`, and each league role as a separate registered model."""
    if methods:
        method, criterion = select_method(scores, methods)
        yield Candidate(method, criterion, exports_directory / method, model_name)
    for role in roles:
        directory = exports_directory / SELFPLAY / role
        yield Candidate(
            f"{SELFPLAY}_{role}", "the final mixture", directory, f"{model_name}-{role}", role
        )


def select_method(
    scores: Mapping[str, Mapping[str, Any]], methods: Sequence[str]
) -> tuple[str, str]:
    """Return the best of `methods` and the selection criterion. The first listed wins a tie."""
    for key, criterion in (
        ("validation_return", "best on validation seeds"),
        ("low", "highest lower bound of the offline estimate"),
    ):
        if scored_methods := [method for method in methods if scores[method].get(key) is not None]:
            return max(scored_methods, key=lambda method: scores[method][key]), criterion
    return methods[0], "first in `methods`"


def decide_promotion(gains: Mapping[str, Estimate], evidence: str) -> GateResult:
    """Promote if the lower bound of the gain over every baseline is above 0."""
    failed_gains = {baseline: gain for baseline, gain in gains.items() if not gain.low > 0}
    gain_list = " and ".join(
        f"{baseline} by {gain}" for baseline, gain in (failed_gains or gains).items()
    )
    claim = f"it beats {gain_list} ({evidence.replace('_', ' ')})"
    reason = f"the 95% interval does not show that {claim}" if failed_gains else claim
    return GateResult(not failed_gains, reason, gains, evidence)

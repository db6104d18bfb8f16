"""`gametape compare`: compare the latest results with the champion, as Markdown."""

import sys
from collections.abc import Iterable
from pathlib import Path

from gametape.cli.project.detection import check_project_release
from gametape.errors import GametapeError
from gametape.evaluation.table import format_results_table
from gametape.jsonfile import read_json
from gametape.pipeline import paths
from gametape.pipeline.factories.gate_inputs import create_gate_inputs
from gametape.pipeline.runtime.stage_context import StageContext
from gametape.release.promotion import preview_gate
from gametape.release.registry import Registry
from gametape.tracking.connection import configure_tracking_store, translate_tracking_outage
from gametape.tracking.relocation import relocate_store
from gametape.tracking.run import Run

SCORES_PATH = paths.EVALUATION / paths.METRICS


def run_command() -> None:
    check_project_release()
    print(format_summary(preview_gate_results()))


def preview_gate_results() -> list[str]:
    """Return one sentence per candidate with the gate's result, without changing the registry."""
    if not SCORES_PATH.exists():
        raise GametapeError("no results in this directory. In a project, run `dvc repro evaluate`")
    sys.path.insert(0, str(Path.cwd()))  # for the user's simulator and rewards, as in a stage
    relocate_store(Path.cwd())
    configure_tracking_store(Path.cwd())  # creates the store if every stage was fetched
    lines = []
    stage = StageContext("promote", Run())
    for candidate, context in create_gate_inputs(stage, read_json(SCORES_PATH)):
        with translate_tracking_outage():
            registry = Registry(candidate.model_name)
            champion = registry.get_champion()
            result = preview_gate(registry, candidate.directory, champion, context)
        baseline = f"against version {champion}" if champion else "with no champion yet"
        outcome = f"**would {'pass' if result.promoted else 'not pass'}** the gate"
        lines.append(
            f"`{candidate.method}` {outcome} of `{registry.name}`, {baseline}: {result.reason}."
        )
    return lines


def format_summary(gate_results: Iterable[str]) -> str:
    """Return Markdown that contains no text from the logs, and so is safe to post."""
    return "\n\n".join(["## gametape", *gate_results, format_results_table(read_json(SCORES_PATH))])

"""Builds the inputs of the promotion gate from a project's settings and outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

from gametape.evaluation.settings import EvaluationSettings
from gametape.pipeline import paths
from gametape.pipeline.factories.arena import create_arena
from gametape.pipeline.runtime.stage_context import StageContext
from gametape.release.gate import Candidate, list_candidates
from gametape.release.promotion import GateContext
from gametape.release.settings import PromoteSettings


def create_gate_inputs(
    stage: StageContext, scores: Mapping[str, Mapping[str, Any]]
) -> Iterator[tuple[Candidate, GateContext]]:
    """Yield the best method by `scores` and each self-play role, with the context to gate it in."""
    model_name = stage.read_section("promote", PromoteSettings).model_name
    methods = stage.read_section("methods", list[str])
    arena, settings = create_arena(stage), stage.read_section("evaluation", EvaluationSettings)
    roles = arena.task.roles if stage.read_section("selfplay", list[str]) and arena else []
    for candidate in list_candidates(paths.EXPORT, model_name, scores, methods, roles):
        context = GateContext(
            task=stage.load_fingerprint()["task"],
            arena=arena and arena.with_role(candidate.role),
            sft_directory=paths.EXPORT / "sft",
            episodes_directory=paths.REWARDS / paths.EPISODES,
            settings=settings,
            candidate_count=len(methods),
            unavailable_reason=scores[candidate.method].get("reason"),
        )
        yield candidate, context

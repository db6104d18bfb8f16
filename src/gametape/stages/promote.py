"""The `promote` stage: registers the challenger, and makes it the champion if the gate passes."""

from typing import Any

from gametape.evaluation.table import format_results_table, print_results
from gametape.jsonfile import read_json, write_json
from gametape.models.assessment import Assessment
from gametape.pipeline import paths
from gametape.pipeline.factories.gate_inputs import create_gate_inputs
from gametape.pipeline.runtime.stage_context import TrackedStageContext, open_stage
from gametape.release.gate import Candidate
from gametape.release.promotion import GateContext, run_gate
from gametape.release.registry import Registry


def run_stage() -> None:
    with open_stage("promote") as stage:
        scores = read_json(paths.EVALUATION / paths.METRICS)
        print_results(scores)
        assessment = Assessment.load(paths.CRITIC / paths.MODEL)
        if assessment and assessment.source is None:
            print(assessment.format_summary())

        outcomes: dict[str, Any] = {}
        for candidate, context in create_gate_inputs(stage, scores):
            outcome = _submit_candidate(stage, candidate, context, format_results_table(scores))
            outcomes |= {candidate.role: outcome} if candidate.role else outcome

        write_json(paths.PROMOTION / paths.METRICS, outcomes)
        print(f"Report: {paths.EVALUATION / paths.REPORT}")


def _submit_candidate(
    stage: TrackedStageContext, candidate: Candidate, context: GateContext, description: str
) -> dict[str, Any]:
    """Register `candidate`, run the gate on it, and log and return the outcome."""
    registry = Registry(candidate.model_name)
    tags = stage.tracker.tags | stage.dependency_tags | {"method": candidate.method}
    version = registry.register_export(candidate.directory, stage.run.id, tags, description)
    result = run_gate(registry, version, context)

    outcome = {"method": candidate.method, "version": int(version), **result.to_dict()}
    prefix = f"{candidate.role}/" if candidate.role else ""
    stage.run.log_metrics({prefix + key: value for key, value in outcome.items()})
    stage.run.log_tags({f"{prefix}method": candidate.method, f"{prefix}gate": result.reason})
    print(
        f"Challenger: {candidate.method} ({candidate.selection_reason}), "
        f"version {version} of '{registry.name}'."
    )
    print(result)
    return outcome

"""Runs the gate on a registered challenger, and moves the `champion` alias if it passes."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from gametape.envs.arena import Arena
from gametape.evaluation.intervals import Estimate
from gametape.evaluation.returns import OFFLINE, SIMULATOR, estimate_logged_return
from gametape.evaluation.settings import EvaluationSettings
from gametape.logs.store import load_episodes
from gametape.release.gate import GateResult, decide_promotion
from gametape.release.packaging import compute_export_digest
from gametape.release.registry import CHAMPION, ROLLED_BACK_TAG, TASK_TAG, Registry

_ALREADY_CHAMPION = GateResult(False, "it is already the champion")
# A version's number selects its gate seeds. Numbers start at 1, so previews have their own seeds.
_PREVIEW_ATTEMPT = 0


@dataclass(frozen=True)
class GateContext:
    """The inputs on which the challenger and its baseline are both evaluated."""

    task: str
    """The hash of the simulator and reward definition. Returns are comparable if it is equal."""
    arena: Arena | None
    sft_directory: Path
    episodes_directory: Path
    settings: EvaluationSettings
    candidate_count: int = 1
    """The number of methods from which the challenger was selected."""
    unavailable_reason: str | None = None
    """Why the challenger's evaluation gave no return. If set, the offline estimate is skipped."""


def run_gate(registry: Registry, version: str, context: GateContext) -> GateResult:
    """Evaluate `version`, and promote it if it passes.

    If another process changes the champion meanwhile, the evaluation is repeated against it.
    """
    registry.set_tags(version, {TASK_TAG: context.task})
    while (champion := registry.get_champion()) != version:
        result = _evaluate_version(registry, version, champion, context)
        registry.set_tags(version, {"gate": str(result), "evidence": result.evidence or "none"})
        if not result.promoted or registry.set_champion(
            version, result.reason, expected_champion=champion
        ):
            return result
    return _ALREADY_CHAMPION


def preview_gate(
    registry: Registry, export_directory: Path, champion: str | None, context: GateContext
) -> GateResult:
    """Return the gate's result for an export, without changing the registry."""
    version = registry.find_version_by_digest(compute_export_digest(export_directory))
    if version and version == champion:
        return _ALREADY_CHAMPION
    if rejection := _check_preconditions(registry, version, champion, context):
        return rejection
    return _evaluate_export(registry, export_directory, _PREVIEW_ATTEMPT, champion, context)


def _evaluate_version(
    registry: Registry, version: str, champion: str | None, context: GateContext
) -> GateResult:
    if rejection := _check_preconditions(registry, version, champion, context):
        return rejection
    with tempfile.TemporaryDirectory() as temporary_directory:
        export_directory = registry.download_export(version, Path(temporary_directory))
        return _evaluate_export(registry, export_directory, int(version), champion, context)


def _check_preconditions(
    registry: Registry, version: str | None, champion: str | None, context: GateContext
) -> GateResult | None:
    """Return a rejection if the challenger cannot pass, whatever its return is."""
    remedy = f"`gametape promote {version or 'VERSION'} --reason ...` overrides this"
    if version and ROLLED_BACK_TAG in registry.get_tags(version):
        return GateResult(False, f"it was rolled back; {remedy}")
    if champion and registry.get_tags(champion).get(TASK_TAG) != context.task:
        return GateResult(
            False, f"the champion has a different simulator or reward definition; {remedy}"
        )
    if context.unavailable_reason and not context.arena:
        return _reject_without_estimate("it", context.unavailable_reason)
    return None


def _evaluate_export(
    registry: Registry,
    challenger_directory: Path,
    attempt: int,
    champion: str | None,
    context: GateContext,
) -> GateResult:
    """Compare the challenger with `champion`, or with the SFT policy if there is none."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        baseline_name, baseline_directory = "sft", context.sft_directory
        if champion:
            baseline_name = CHAMPION
            baseline_directory = registry.download_export(champion, Path(temporary_directory))
        if not context.arena:
            return _compare_offline(
                challenger_directory, baseline_directory, baseline_name, context
            )
        return _compare_in_simulator(
            challenger_directory,
            baseline_directory,
            baseline_name,
            context.arena,
            context.settings.get_gate_seeds(attempt),
            context.episodes_directory,
        )


def _compare_in_simulator(
    challenger_directory: Path,
    baseline_directory: Path,
    baseline_name: str,
    arena: Arena,
    seeds: range,
    episodes_directory: Path,
) -> GateResult:
    """`seeds` were not used to select the challenger, so no selection adjustment is needed."""
    from gametape.release.loading import Export  # torch is not needed for an unchanged champion

    challenger = Export(challenger_directory)
    returns = arena.returns(challenger.policy(), seeds)
    baseline_policy = Export(baseline_directory, challenger.backbone).policy()
    gain = Estimate.from_paired_samples(returns, arena.returns(baseline_policy, seeds))
    # A game's logs were played against other opponents, so the scripted player replaces them.
    if arena.task.roles and baseline_name != CHAMPION:
        scripted_gain = Estimate.from_paired_samples(returns, arena.returns(None, seeds))
        return decide_promotion({baseline_name: gain, "scripted": scripted_gain}, SIMULATOR)
    challenger_return = Estimate.from_samples(returns)
    return _build_result(
        challenger_return, baseline_name, gain, episodes_directory, SIMULATOR, candidate_count=1
    )


def _compare_offline(
    challenger_directory: Path, baseline_directory: Path, baseline_name: str, context: GateContext
) -> GateResult:
    from gametape.evaluation.export_scoring import load_clone
    from gametape.evaluation.offline.evaluator import OfflineEvaluator
    from gametape.evaluation.offline.sample import EstimateUnavailableError
    from gametape.release.loading import Export

    clone, policy_name = load_clone(context.sft_directory), "it"
    try:
        test_episodes = load_episodes(context.episodes_directory, "test")
        evaluator = OfflineEvaluator(clone, test_episodes, context.settings.offline_turns)
        challenger = evaluator.evaluate_policy(Export(challenger_directory, clone).policy())
        challenger_return = evaluator.estimate_return(challenger)
        policy_name = baseline_name
        baseline = evaluator.evaluate_policy(Export(baseline_directory, clone).policy())
        gain = evaluator.estimate_gain(challenger, baseline)
    except EstimateUnavailableError as error:
        return _reject_without_estimate(policy_name, str(error))
    return _build_result(
        challenger_return,
        baseline_name,
        gain,
        context.episodes_directory,
        OFFLINE,
        context.candidate_count,
    )


def _reject_without_estimate(policy_name: str, reason: str) -> GateResult:
    return GateResult(False, f"there is no simulator, and no estimate for {policy_name}: {reason}")


def _build_result(
    challenger_return: Estimate,
    baseline_name: str,
    gain: Estimate,
    episodes_directory: Path,
    evidence: str,
    candidate_count: int,
) -> GateResult:
    """The first champion must also beat the logged return."""
    gains = {baseline_name: gain}
    if baseline_name != CHAMPION:
        if (logged_return := estimate_logged_return(episodes_directory)) is None:
            return GateResult(False, "too few episodes are labelled to estimate the logged return")
        gains["logs"] = challenger_return.subtract_independent(logged_return)
    adjusted_gains = {
        name: estimate.adjust_for_selection(candidate_count) for name, estimate in gains.items()
    }
    return decide_promotion(adjusted_gains, evidence)

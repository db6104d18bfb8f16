"""Exports the policy of a finished job."""

import tempfile
from pathlib import Path

from gametape.errors import GametapeError
from gametape.export.training_output import save_training_output
from gametape.export.writer import write_export
from gametape.methods.job import Job
from gametape.models.critic import Critic
from gametape.models.settings import DecodingSettings
from gametape.models.values.guidance import Guide

BUILT_IN_METHODS = ("sft", "filtered_sft", "archer", "ilql", "mc")


def export_policy(
    folder: Path | str,
    method: str,
    job: Job,
    values: Critic | Guide | None = None,
    *,
    decoding: DecodingSettings = DecodingSettings(),
    best_of: int | None = None,
) -> None:
    """Export the job's policy adapter, with the critic or guide that its method returned."""
    if best_of is not None and not (isinstance(values, Critic) and best_of > 1):
        raise GametapeError(
            f"best_of is {best_of}; it must be at least 2, and `values` must be a Critic"
        )
    _check_result(job, method, values)
    with tempfile.TemporaryDirectory() as temporary_directory:
        training_output = Path(temporary_directory)
        save_training_output(
            training_output, method, job.backbone, job.turns, values, best_of=best_of
        )
        write_export(training_output, Path(folder), decoding)


def _check_result(job: Job, method: str, values: Critic | Guide | None) -> None:
    """Reject a `method` or `values` that did not produce the current policy adapter."""
    if not job.results:  # the caller has trained or loaded the policy
        return
    [result] = job.results
    advice = "export each result before training or loading another policy"
    if not job.backbone.adapters.is_current(result.policy_handle):
        if method in BUILT_IN_METHODS or isinstance(values, Guide):
            raise GametapeError(
                f"cannot export '{method}': the policy adapter has been overwritten since this "
                f"job trained {result.method}; {advice}"
            )
        return
    if method in BUILT_IN_METHODS and method != result.method:
        raise GametapeError(
            f"cannot export '{method}': the policy adapter was trained by {result.method}; {advice}"
        )
    # Any critic can rank the samples of a policy that was trained without one.
    requires_match = isinstance(values, Guide) or isinstance(result.values, Critic)
    if values and requires_match and not (result.values and values.heads is result.values.heads):
        raise GametapeError(
            f"cannot export '{method}': `values` is not what {result.method} returned when it "
            f"trained the current policy adapter; {advice}"
        )

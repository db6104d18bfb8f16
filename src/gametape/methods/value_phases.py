"""The phases that train values: heads, then heads with the critic adapter, then heads again."""

from collections.abc import Callable

from gametape.methods.job import Job
from gametape.methods.settings import ValueSettings
from gametape.methods.values import HeadsT, ValueObjective
from gametape.training.loop import MetricsCallback
from gametape.training.settings import FitSettings


def run_value_phases(
    job: Job,
    settings: ValueSettings,
    *,
    create_heads_objective: Callable[[], ValueObjective[HeadsT]],
    create_joint_objective: Callable[[], ValueObjective[HeadsT]],
    clear_feature_cache: Callable[[], None],
    measure_joint_metrics: MetricsCallback | None = None,
) -> None:
    """Run the phases `heads`, `joint` and `heads_again`, except those that `settings` skips.

    `create_heads_objective` reads cached features, which the joint phase makes stale.
    `clear_feature_cache` is called before that phase, so that it can use their memory.
    """

    def fit_heads(phase: str) -> None:
        if not settings.heads.skipped:
            fit_values(job, create_heads_objective(), settings.heads, phase)

    fit_heads("heads")
    if not settings.joint.skipped:
        clear_feature_cache()
        fit_values(job, create_joint_objective(), settings.joint, "joint", measure_joint_metrics)
        fit_heads("heads_again")


def fit_values(
    job: Job,
    objective: ValueObjective[HeadsT],
    settings: FitSettings,
    phase: str,
    measure_metrics: MetricsCallback | None = None,
) -> None:
    """Run one phase, then copy the Polyak-averaged weights, which are less noisy, to the heads."""
    trained_rows = job.fit_objective(objective, settings, phase, measure_metrics)
    if not settings.skipped:
        fraction = objective.transitions.compute_episode_fraction(trained_rows, job.turns)
        job.journal.record_metrics(phase, {"episode_share": fraction})
        objective.heads.load_state_dict(objective.target.state_dict())

"""The return of the logs."""

from pathlib import Path

from gametape.evaluation.intervals import Estimate
from gametape.logs.store import load_returns

# The kinds of evidence for a return.
LOGS, SIMULATOR, OFFLINE = "logs", "simulator", "offline_estimate"


def estimate_logged_return(episodes: Path) -> Estimate | None:
    """Estimate from all splits. Return None if fewer than two groups are labelled."""
    returns, groups = load_returns(episodes)
    return Estimate.from_samples(returns, groups) if groups.any() else None

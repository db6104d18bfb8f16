"""`gametape retrain`: the steps of the CI job, runnable on any machine."""

import subprocess
import sys
from pathlib import Path

from gametape.cli.project.detection import check_project_release
from gametape.errors import GametapeError
from gametape.jsonfile import read_json
from gametape.pipeline import paths
from gametape.pipeline.runtime.environment import get_activated_environment
from gametape.tracking.store import has_persistent_store

_NO_PERSISTENT_REGISTRY = (
    "**Nothing was promoted**, since MLFLOW_TRACKING_URI does not name a persistent registry. "
    "In a new, empty registry, every run would become the champion."
)


def run_command(promote: bool, summary_path: Path | None) -> None:
    if not paths.PIPELINE.exists():
        raise GametapeError(
            f"no {paths.PIPELINE} in this directory. Run this in a project's root directory"
        )
    check_project_release()
    is_store_persistent, has_remote = has_persistent_store(), _has_remote()
    if has_remote and (dvc_files := _list_dvc_files()):
        _run_dvc("pull", *dvc_files)
    # With --pull, a stage that any machine has run on the same inputs is fetched instead.
    _run_dvc("repro", "evaluate", *(["--pull"] if has_remote else []))
    if has_remote:  # before the gate, so that a registry outage loses no training
        _run_dvc("push", "--run-cache")

    from gametape.cli import compare

    if promote and is_store_persistent:
        _run_dvc("repro", "promote", "--single-item", "--force")
        if has_remote:
            _run_dvc("push", "promote")
        gate_results = _format_promotion_results()
    else:
        warnings = [_NO_PERSISTENT_REGISTRY] if promote else []
        gate_results = warnings + compare.preview_gate_results()
    summary = compare.format_summary(gate_results)
    print(summary)
    if summary_path:
        summary_path.parent.mkdir(parents=True, exist_ok=True)
        summary_path.write_text(f"{summary}\n", encoding="utf-8")


def _format_promotion_results() -> list[str]:
    """Return one sentence for the best method, if there is one, and one per self-play role."""
    promotion = read_json(paths.PROMOTION / paths.METRICS)
    results = [promotion] if "method" in promotion else []
    results += [result for result in promotion.values() if isinstance(result, dict)]
    return [
        f"`{result['method']}`, version {result['version']}, was "
        f"**{'promoted' if result['promoted'] else 'not promoted'}**: {result['reason']}."
        for result in results
    ]


def _list_dvc_files() -> list[str]:
    result = subprocess.run(["git", "ls-files", "-z", "*.dvc"], capture_output=True, text=True)
    return [f"./{name}" for name in result.stdout.split("\0") if name]


def _has_remote() -> bool:
    command = [sys.executable, "-m", "dvc", "remote", "default"]
    return subprocess.run(command, capture_output=True).returncode == 0


def _run_dvc(*arguments: str) -> None:
    command = [sys.executable, "-m", "dvc", *arguments]
    if subprocess.run(command, env=get_activated_environment()).returncode:
        raise GametapeError(f"`dvc {arguments[0]}` failed; see its output above")

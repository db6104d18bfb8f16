"""`gametape upgrade`: update a project that an earlier release created."""

from pathlib import Path

from gametape import __version__
from gametape.cli.project.detection import is_project
from gametape.cli.project.files import FileChange, apply_change, read_text
from gametape.cli.project.generated_files import plan_generated_files
from gametape.cli.project.params_upgrade import plan_params
from gametape.cli.project.plan import UpgradePlan
from gametape.cli.project.releases import detect_release, load_releases
from gametape.cli.project.requirements import plan_requirements
from gametape.cli.project.template import VERSION_FILE
from gametape.errors import GametapeError, translate_disk_full
from gametape.pipeline.config.resolution import load_params
from gametape.pipeline.paths import PARAMS

# Outputs of earlier releases that no stage writes or reads now.
_OBSOLETE_OUTPUTS = [Path("outputs/sft/turns")]


def run_command(dry_run: bool) -> None:
    if not is_project():
        raise GametapeError(
            f"{Path.cwd()} is not a gametape project. Run this in the directory that contains "
            "the project's dvc.yaml, params.yaml and stages/"
        )
    plan = _plan_upgrade()
    for change in plan.changes:
        action = "delete" if change.text is None else "update" if change.path.exists() else "create"
        if not dry_run:
            _apply_or_explain(change)
        print(f"{action} {change.path}")
    print(_format_summary(plan, dry_run))


def _plan_upgrade() -> UpgradePlan:
    """Read and validate everything, and write nothing.

    The order of the changes lets an interrupted upgrade be run again. `params.yaml` and the pin
    come before the files that identify a project's release, and the version file comes last.
    """
    releases, plan = load_releases(), UpgradePlan()
    release = detect_release(releases)
    if not PARAMS.is_file():
        raise GametapeError(f"this project has no {PARAMS}; restore it and run again")
    if release.version == __version__:
        load_params()
    else:
        plan_params(plan, release, releases)
        plan_requirements(plan)
        plan.notices += [
            f"{path} is no longer used; you can delete it."
            for path in _OBSOLETE_OUTPUTS
            if path.exists()
        ]
    plan_generated_files(plan, releases)
    if (read_text(VERSION_FILE) or "").strip("\ufeff \r\n") != __version__:
        plan.changes.append(FileChange(VERSION_FILE, f"{__version__}\n"))
    return plan


def _apply_or_explain(change: FileChange) -> None:
    try:
        with translate_disk_full():
            apply_change(change)
    except OSError as error:
        raise GametapeError(
            f"cannot write {change.path}: {error.strerror}. "
            "Correct that, then run `gametape upgrade` again to finish"
        ) from error


def _format_summary(plan: UpgradePlan, dry_run: bool) -> str:
    paragraphs = ["\n".join(plan.notices)]
    if plan.manual_steps:
        steps = "\n".join(f"- {step}" for step in plan.manual_steps)
        paragraphs.append(f"To complete the upgrade to gametape {__version__}:\n{steps}")
    if dry_run:
        paragraphs.append("This was a dry run; nothing was changed.")
    elif not plan.changes:
        status = (
            "" if plan.manual_steps else f"The project is up to date with gametape {__version__}. "
        )
        paragraphs.append(f"{status}Nothing was changed.")
    elif plan.manual_steps:
        paragraphs.append("Then run `dvc repro`, and commit the changed and new files.")
    else:
        paragraphs.append(
            f"Upgraded to gametape {__version__}. "
            "Run `dvc repro`, and commit the changed and new files."
        )
    return "\n" * bool(plan.changes) + "\n\n".join(filter(None, paragraphs))

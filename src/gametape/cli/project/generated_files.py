"""Plans the upgrade of `stages/`, `dvc.yaml` and the workflow."""

from collections import defaultdict
from pathlib import Path

from gametape import __version__
from gametape.cli.project.files import FileChange, hash_text, read_text
from gametape.cli.project.plan import UpgradePlan
from gametape.cli.project.releases import Release
from gametape.cli.project.template import WORKFLOW, load_generated_files


def plan_generated_files(plan: UpgradePlan, releases: list[Release]) -> None:
    """Replace or delete each file that matches a release. An edited file is never changed."""
    released_hashes = defaultdict(set)
    for release in releases:
        for name, file_hash in release.file_hashes.items():
            released_hashes[Path(name)].add(file_hash)

    template_files = load_generated_files()
    for path, template_text in template_files.items():
        _plan_file(plan, path, template_text, released_hashes[path] | {hash_text(template_text)})

    for path in sorted(released_hashes.keys() - template_files.keys()):
        if (text := read_text(path)) is None:
            continue
        if hash_text(text) in released_hashes[path]:
            plan.changes.append(FileChange(path, None))
        else:
            plan.notices.append(
                f"{path} was edited, and gametape {__version__} no longer uses it. "
                "Delete it when you no longer need your changes."
            )


def _plan_file(plan: UpgradePlan, path: Path, template_text: str, known_hashes: set[str]) -> None:
    text, template_hash = read_text(path), hash_text(template_text)
    new_path = path.with_name(f"{path.name}.new")
    new_text = read_text(new_path)
    is_new_file_edited = new_text is not None and hash_text(new_text) not in known_hashes

    if text is None and path == WORKFLOW:
        return  # the user removed it, and restoring it would start scheduled jobs
    if text is None or hash_text(text) in known_hashes:
        if text is None or hash_text(text) != template_hash:
            plan.changes.append(FileChange(path, template_text))
        if new_text is not None and not is_new_file_edited:
            plan.changes.append(FileChange(new_path, None))
        return

    step = (
        f"{path} was edited. Copy your changes into {new_path.name}, then rename it to {path.name}."
    )
    if is_new_file_edited:
        step += f" {new_path.name} was edited too and is kept; delete it to get a fresh copy."
    elif new_text is None or hash_text(new_text) != template_hash:
        plan.changes.append(FileChange(new_path, template_text))
    if path != WORKFLOW:
        step += f" A {path.name} from an earlier release cannot run with gametape {__version__}."
    plan.manual_steps.append(step)

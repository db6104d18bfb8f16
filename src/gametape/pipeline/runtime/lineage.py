"""Tags that record the code, logs and base model of a pipeline run."""

import subprocess
from importlib.metadata import version

from gametape.jsonfile import read_json
from gametape.pipeline.paths import INPUTS, LOCK, RESOLVED_PARAMS

# For each tag, the stage whose fingerprint holds the value, and its key there.
_FINGERPRINT_TAGS = {
    "logs.md5": ("trajectories", "logs"),
    "base_model.revision": ("sft", "base_model"),
}


def collect_lineage_tags() -> dict[str, str]:
    tags = {"gametape.version": version("gametape")}
    if commit := _run_git("rev-parse", "--verify", "--quiet", "HEAD"):
        generated_files = (f":!{path}" for path in (LOCK, RESOLVED_PARAMS))
        changes = _run_git("status", "--porcelain", "--untracked-files=no", ".", *generated_files)
        tags |= {"mlflow.source.git.commit": commit, "git.dirty": str(bool(changes)).lower()}
    for tag, (stage, key) in _FINGERPRINT_TAGS.items():
        path = INPUTS / f"{stage}.json"
        if path.exists() and (value := read_json(path).get(key)):
            tags[tag] = value
    return tags


def _run_git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()

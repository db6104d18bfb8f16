"""A project that gametape 0.1.0 created and trained. It is never regenerated.

It is the `smoke` preset on a tiny model in `base/`, with a reward module and a few edited settings.
Version 1 in its registry is the champion. Git's and DVC's caches and the run artifacts are omitted.
`replies.json` holds what 0.1.0 replied, and `programs/` the Python examples in its documentation.
"""

import json
import subprocess
import tarfile
from pathlib import Path

from gametape.pipeline.runtime.environment import get_activated_environment
from gametape.tracking.relocation import relocate_store

SAMPLES = Path(__file__).with_name("0.1.0")
_ORIGINAL_DIRECTORY = "/tmp/project"


def extract_project(directory):
    """Extract the project, and rewrite its absolute paths as if it had been trained there."""
    with tarfile.open(SAMPLES / "project.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    relocate_store(directory)
    old_path, new_path = (json.dumps(f"{root}/base") for root in (_ORIGINAL_DIRECTORY, directory))
    for name in ("gametape.json", "adapter_config.json"):
        for path in (directory / "outputs").rglob(name):
            path.write_text(path.read_text().replace(old_path, new_path))
    return directory


def run_offline(directory, *command):
    """Run `command` without access to the Hub, require success, and return its standard output."""
    environment = get_activated_environment() | {"HF_HUB_OFFLINE": "1"}
    environment.pop("MLFLOW_TRACKING_URI", None)  # MLflow sets it in the test process
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def commit_all(directory):
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    run_offline(directory, "git", "init")
    run_offline(directory, "git", "add", "--all")
    run_offline(directory, "git", *identity, "commit", "--message", "Snapshot")

"""The stages that `dvc.yaml` defines, and their hashes in `dvc.lock`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gametape.errors import GametapeError
from gametape.pipeline.config.params import read_yaml_mapping
from gametape.pipeline.paths import INPUTS, LOCK, PARAMS, PIPELINE, RESOLVED_PARAMS

_FOREACH_SETTINGS = {f"${{{key}}}": key for key in ("methods", "simulated_users", "selfplay")}


@dataclass(frozen=True)
class StageDefinition:
    command: str
    deps: Sequence[str]
    params: Sequence[str]
    """The keys of `params.resolved.yaml` that the stage declares, such as `sft` or `model.name`."""

    @property
    def modules(self) -> list[str]:
        """The modules that the command runs with `python -m`."""
        arguments = self.command.split()
        return [arguments[i + 1] for i, argument in enumerate(arguments[:-1]) if argument == "-m"]

    @property
    def fingerprint_path(self) -> Path | None:
        return next((dep for dep in map(Path, self.deps) if dep.parent == INPUTS), None)

    def get_dependency_hashes(self) -> dict[str, str]:
        """Return DVC's hash of each upstream output that this stage reads, by path."""
        stages = read_yaml_mapping(LOCK).get("stages", {}) if LOCK.exists() else {}
        return {
            output["path"]: output["md5"]
            for stage in stages.values()
            for output in stage.get("outs", ())
            if "md5" in output and any(map(Path(output["path"]).is_relative_to, self.deps))
        }


def load_stage_definitions() -> dict[str, StageDefinition]:
    """Return the stages by their DVC names, such as `train@ilql`."""
    stages = {}
    for name, stage in read_yaml_mapping(PIPELINE).get("stages", {}).items():
        if key := _FOREACH_SETTINGS.get(str(stage.get("foreach"))):
            for item in _read_foreach_items(key):
                body = json.dumps(stage["do"]).replace("${item}", item)
                stages[f"{name}@{item}"] = _parse_stage(json.loads(body))
        elif "cmd" in stage:
            stages[name] = _parse_stage(stage)
    if not any(stage.params for stage in stages.values()):
        raise GametapeError(
            f"{PIPELINE} was made by an earlier gametape: no stage depends on {RESOLVED_PARAMS}. "
            f"Run `gametape upgrade`; if that writes {PIPELINE}.new, merge it into {PIPELINE}"
        )
    return stages


def load_stage_definition(name: str) -> StageDefinition:
    if name not in (stages := load_stage_definitions()):
        raise GametapeError(f"{PIPELINE} has no stage '{name}'; its stages are {', '.join(stages)}")
    return stages[name]


def _read_foreach_items(key: str) -> list[str]:
    items = read_yaml_mapping(PARAMS).get(key)
    if not isinstance(items, list):
        raise GametapeError(
            f"{PARAMS}: {key}: a list is required, even an empty one, because {PIPELINE} "
            "defines a stage for each item"
        )
    return [str(item) for item in items]


def _parse_stage(stage: Mapping[str, Any]) -> StageDefinition:
    params = [
        key
        for entry in stage.get("params", ())
        if isinstance(entry, Mapping)
        for key in entry.get(str(RESOLVED_PARAMS)) or ()
    ]
    return StageDefinition(str(stage["cmd"]), stage.get("deps", ()), params)

"""Fingerprints of the inputs that `dvc.yaml` cannot declare.

The paths of installed code, users' modules, logs and the base model are known only to Python or
to `params.yaml`. Each stage therefore depends on one small file of their hashes.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from gametape.jsonfile import write_json
from gametape.logs.sources import find_source
from gametape.models.loading.hub import locate_model
from gametape.models.settings import ModelSettings
from gametape.pipeline.config.encoding import encode_settings
from gametape.pipeline.config.play import PlaySettings
from gametape.pipeline.config.schema import Params
from gametape.pipeline.factories.opponents import OpponentSource
from gametape.pipeline.fingerprints.hashing import FileHasher, compute_md5, hash_settings
from gametape.pipeline.fingerprints.import_graph import find_data_files, find_imported_files
from gametape.pipeline.fingerprints.stage_definitions import StageDefinition, load_stage_definitions
from gametape.rewards.settings import Component, ModelOptions
from gametape.tracking.store import get_remote_uri


def write_fingerprints(params: Params, pinned_model: ModelSettings) -> None:
    """Write the fingerprint of every stage. `pinned_model` is `params.model` at a fixed commit."""
    hasher = FileHasher()
    builder = _FingerprintBuilder(params, pinned_model, hasher)
    for stage in load_stage_definitions().values():
        if stage.fingerprint_path:
            write_json(stage.fingerprint_path, dict(builder.iterate_entries(stage)))
    hasher.save_cache()


@dataclass
class _FingerprintBuilder:
    params: Params
    pinned_model: ModelSettings
    hasher: FileHasher

    def iterate_entries(self, stage: StageDefinition) -> Iterator[tuple[str, Any]]:
        """Yield the hashes of `stage`'s code, and of all that its declared settings refer to."""
        params, sections = self.params, {key.partition(".")[0] for key in stage.params}
        methods = [getattr(params, method) for method in params.methods if method in sections]
        if params.env.name and any(method.uses_simulator for method in methods):
            sections |= {"env", "rewards"}
            episodes = params.evaluation.tuning_episodes
            play = PlaySettings(
                env=params.env, rewards=params.rewards, decoding=params.decoding, episodes=episodes
            )
            yield "play", encode_settings(play.model_dump())

        yield "gametape", version("gametape")
        if "data" in sections and params.data.path:
            yield from self._log_entries.items()
        if "env" in sections and params.env.reference:
            yield "env", self._hash_plugin(params.env.reference, params.env.options)
        if "rewards" in sections:
            yield "components", self._hash_components()
        if "model" in sections and (name := self.pinned_model.name):
            yield "base_model", self.pinned_model.revision or self.hasher.hash_path(Path(name))
            yield "base_name", name  # adapters record it, and a local directory can move
        # A Hub encoder is not hashed: that would download it for logs that never need it.
        encoder = "critic" in sections and params.critic.text_encoder
        if encoder and (directory := Path(encoder).expanduser()).is_dir():
            yield "text_encoder", self.hasher.hash_path(directory)
        if "archer" in sections and params.archer.encoder:
            yield "encoder", self._hash_model(params.archer.encoder, None, "archer.encoder")
        if "archer" in sections and params.archer.embeddings:
            yield "embeddings", self._hash_plugin(params.archer.embeddings, {})
        if "league" in sections:
            yield "opponents", self._hash_opponents()
        if "promote" in sections:
            # Hashed, because the URI may contain a password.
            yield "registry", compute_md5((get_remote_uri() or "").encode())
            yield "task", self._hash_task()
        yield "code", _hash_code(stage.modules)

    @cached_property
    def _log_entries(self) -> dict[str, Any]:
        entries: dict[str, Any] = {"extra_fields": self.params.rewards.fields}
        for key, path in (("logs", self.params.data.path), ("outcomes", self.params.data.outcomes)):
            if path:
                entries[key] = self._hash_logs(path)
        return entries

    def _hash_logs(self, path: str) -> str:
        source = find_source(path)
        if source.commit:
            return source.commit
        hashes = [self.hasher.hash_path(file) for file in source.files]
        # A single file's hash is used directly, so that users can compare it with DVC's.
        return hashes[0] if len(hashes) == 1 else compute_md5(repr(hashes).encode())

    def _hash_task(self) -> str:
        """Hash the environment and the reward: returns are comparable only if this is equal.

        It excludes the logs and gametape's code. Changing its inputs blocks every promotion.
        """
        env, components = self.params.env, self.params.rewards.components
        plugins = [hashes for _, hashes in sorted(self._hash_components().items())]
        plugins += [self._hash_plugin(env.reference, env.options)] if env.reference else []
        for plugin in plugins:
            code = plugin["code"].items()
            plugin["code"] = {name: md5 for name, md5 in code if not _is_gametape_module(name)}
        rewards = {
            name: component.model_dump(exclude={"cache"}) for name, component in components.items()
        }
        reward_field = self.params.data.fields.get("reward")
        return hash_settings([env.name, env.options, reward_field, rewards, plugins])

    def _hash_components(self) -> dict[str, dict[str, Any]]:
        components = self.params.rewards.components.items()
        return {name: self._hash_component(name, component) for name, component in components}

    def _hash_component(self, name: str, component: Component) -> dict[str, Any]:
        options = component.built_in
        hashes = self._hash_plugin(component.reference, {} if options else component.options)
        if isinstance(options, ModelOptions) and component.source != "remote_judge":
            setting = f"rewards.components.{name}.options.model"
            hashes["model"] = self._hash_model(options.model, options.revision, setting)
        return hashes

    def _hash_plugin(self, reference: str, options: Mapping[str, Any]) -> dict[str, Any]:
        """Hash the code of a `module:attribute` reference, and the files that `options` names."""
        files = {
            value: self.hasher.hash_path(Path(value))
            for value in options.values()
            # `Path.exists` would raise for a string that is too long to be a file name.
            if isinstance(value, str) and value.strip("./") and os.path.exists(value)  # noqa: PTH110
        }
        return {"files": files, "code": _hash_code([reference.partition(":")[0]])}

    def _hash_opponents(self) -> dict[str, str]:
        sources = {
            reference: OpponentSource.parse_reference(reference)
            for references in self.params.league.opponents.values()
            for reference in references
        }
        return {
            reference: source.revision or self.hasher.hash_path(Path(source.name))
            for reference, source in sources.items()
        }

    def _hash_model(self, name: str, revision: str | None, setting: str) -> str:
        name, revision = locate_model(name, revision, setting)
        return revision or self.hasher.hash_path(Path(name))


def _hash_code(modules: Iterable[str]) -> dict[str, str]:
    """Hash `modules`, all that they import, and the package data that gametape's modules read."""
    files = find_imported_files(modules)
    files |= {
        f"{name}.{data_file.name}": data_file
        for name, source_file in files.items()
        if _is_gametape_module(name)
        for data_file in find_data_files(source_file)
    }
    return {name: compute_md5(path.read_bytes()) for name, path in files.items()}


def _is_gametape_module(name: str) -> bool:
    return name.partition(".")[0] == "gametape"

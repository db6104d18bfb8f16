"""Resolves a model name to a Hub commit or a local directory, without loading the model."""

from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from gametape.errors import GametapeError
from gametape.models.settings import ModelSettings

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def pin_revision(settings: ModelSettings) -> ModelSettings:
    """Return `settings` with the name and revision that `locate_model` resolves."""
    if settings.name is None:
        return settings
    name, revision = locate_model(settings.name, settings.revision, "model.name")
    return settings.model_copy(update={"name": name, "revision": revision})


def locate_model(
    name: str, revision: str | None, setting: str, filename: str = "config.json"
) -> tuple[str, str | None]:
    """Return a Hub name and its commit hash, or an absolute directory and None.

    The model must contain `filename`. Error messages name the key `setting`. A cached model stays
    at its cached commit, and causes no request.
    """
    directory = Path(name).expanduser()
    if directory.is_dir():
        if not (directory / filename).is_file():
            raise GametapeError(f"{setting}: the directory '{name}' has no {filename}")
        return str(directory.resolve()), None
    try:
        path = try_to_load_from_cache(name, filename, revision=revision)
        if not isinstance(path, str):
            path = hf_hub_download(name, filename, revision=revision)
    except (OSError, ValueError) as error:
        at_revision = f" at revision '{revision}'" if revision else ""
        raise GametapeError(
            f"{setting}: '{name}'{at_revision} is not a local directory, and downloading it from "
            f"the Hugging Face Hub failed ({type(error).__name__}). Check the name, the connection "
            "and, for a gated model, your login"
        ) from error
    return name, Path(path).parent.name


def create_load_error(
    setting: str, name: object, description: str, error: Exception
) -> GametapeError:
    cause = str(error).strip().partition("\n")[0]
    return GametapeError(f"{setting}: cannot load '{name}' as {description}: {cause}")

"""The manifest and the directory names of a training output and of its export."""

from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from gametape.errors import GametapeError
from gametape.formats import FORMAT_VERSIONS, check_format_version
from gametape.jsonfile import read_json, write_json
from gametape.models.generation.loops import DEFAULT_MAX_REPETITIONS
from gametape.models.settings import GuidanceSettings, ModelSettings
from gametape.settings import Settings

ADAPTER = "adapter"
CLONE_ADAPTER = "clone"
"""The directory of the proposal adapter for guided decoding."""
MANIFEST = "gametape.json"

SELFPLAY = "selfplay"
"""The directory that contains one export per role."""

Variant = Literal["plain", "guided", "best_of_n"]
"""The decoding variants that an export can offer."""


class Manifest(Settings):
    format: int = FORMAT_VERSIONS["export"]
    method: str
    model: ModelSettings
    longest_reply: int
    """The maximum reply length in the training logs, in tokens."""
    guidance: GuidanceSettings | None = None
    shared_trunk: bool = False
    best_of: int | None = None
    role: str | None = None
    """The role that a self-play policy plays."""
    max_repetitions: int = DEFAULT_MAX_REPETITIONS
    """A reply loops if an n-gram occurs in it more often than this, which the logs determine."""
    temperature: float | None = None
    """The exported temperature, for the model card. Decoding reads `generation_config.json`."""
    failure_rate: float | None = None
    """If `temperature` was selected, the fraction of replies that looped or were truncated."""

    @property
    def policies(self) -> dict[str, Variant]:
        """The variants of the export, keyed by their policy names in the evaluation results."""
        policies: dict[str, Variant] = {self.method: "plain"}
        if self.guidance:
            policies[f"{self.method}_guided"] = "guided"
        if self.best_of:
            policies[f"{self.method}_best_of_n"] = "best_of_n"
        return policies

    def save(self, directory: Path) -> None:
        write_json(directory / MANIFEST, self.model_dump())

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            content = read_json(directory / MANIFEST)
            check_format_version(directory, "export", content.get("format"))
            return cls.model_validate(content)
        except OSError as error:
            raise GametapeError(
                f"{directory}: not an exported policy; it has no {MANIFEST}"
            ) from error
        except ValidationError as error:
            detail = error.errors()[0]
            key = ".".join(map(str, detail["loc"]))
            raise GametapeError(f"{directory / MANIFEST}: {key}: {detail['msg']}") from error
        except (ValueError, AttributeError) as error:
            raise GametapeError(f"{directory / MANIFEST}: not a JSON object ({error})") from error

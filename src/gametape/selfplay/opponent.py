"""A previously trained adapter, used as a frozen player."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gametape.episode import Conversation
from gametape.errors import GametapeError
from gametape.jsonfile import read_json
from gametape.models.actor import Actor
from gametape.models.backbone import Backbone
from gametape.models.loading.hub import ADAPTER_CONFIG
from gametape.models.settings import DecodingSettings

# A greedy player could not bluff, and would give its opponent little training signal.
PLAYER_DECODING = DecodingSettings(temperature=1.0)


@dataclass(frozen=True)
class FrozenOpponent:
    """An additional adapter on the learner's base model."""

    backbone: Backbone
    name: str
    role: str

    @classmethod
    def load(cls, folder: Path | str, backbone: Backbone, name: str, role: str) -> Self:
        """Load the LoRA adapter in `folder`, which must be for the base model of `backbone`."""
        directory, settings = Path(folder), backbone.settings
        try:
            config = read_json(directory / ADAPTER_CONFIG)
        except (OSError, ValueError) as error:
            raise GametapeError(
                f"{directory}: not an adapter directory; cannot read {ADAPTER_CONFIG}"
            ) from error
        base_name, revision = config.get("base_model_name_or_path"), config.get("revision")
        if base_name != settings.name:
            raise GametapeError(
                f"{directory}: the adapter's base model is '{base_name}', but model.name is "
                f"'{settings.name}'"
            )
        if revision not in (None, settings.revision):
            raise GametapeError(
                f"{directory}: the adapter's base model is at revision {revision}, but "
                f"model.revision is {settings.revision}"
            )
        if config.get("peft_type") != "LORA" or config.get("use_dora"):
            raise GametapeError(
                f"{directory}: an opponent must be a LoRA adapter without DoRA, so that it can be "
                "batched with other adapters"
            )
        backbone.adapters.load_adapter(name, directory)
        return cls(backbone, name, role)

    def reply(self, conversations: Sequence[Conversation]) -> list[str]:
        return Actor(self.backbone, self.name).generate(conversations, PLAYER_DECODING)

"""The `promote` settings, which name the registered model."""

from pydantic import Field

from gametape.settings import Settings


class PromoteSettings(Settings):
    model_name: str = Field(default="gametape", pattern=r"^[\w.-]+$")

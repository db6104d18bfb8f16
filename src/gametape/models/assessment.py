"""What pretraining found out about the logs: whether replies matter, and which critic knows how."""

from pathlib import Path
from typing import Literal, Self

from gametape.jsonfile import read_json, write_json
from gametape.settings import Settings

ASSESSMENT_FILE = "assessment.json"
NO_SIGNAL_MESSAGE = (
    "No signal: in these logs, the choice of reply has no detectable effect on the return, so "
    "the policies stay at the behaviour clone. More episodes, more varied replies or less noisy "
    "rewards would help."
)


class Assessment(Settings):
    source: Literal["text", "adapter"] | None
    """The critic whose advantages the actors follow. None if neither has found a signal."""
    reply_effect: float
    """The evidence that replies affect the return, in standard errors."""

    def format_summary(self) -> str:
        if self.source is None:
            return NO_SIGNAL_MESSAGE
        return (
            f"Replies affect the return ({self.reply_effect:.1f} standard errors from no effect). "
            f"The actors follow the {self.source} critic."
        )

    def save(self, directory: Path) -> None:
        write_json(directory / ASSESSMENT_FILE, self.model_dump())

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        path = directory / ASSESSMENT_FILE
        return cls.model_validate(read_json(path)) if path.exists() else None

"""The result of planning an upgrade, before anything is written."""

from dataclasses import dataclass, field

from gametape.cli.project.files import FileChange


@dataclass
class UpgradePlan:
    changes: list[FileChange] = field(default_factory=list)
    """In the order in which they must be applied."""
    notices: list[str] = field(default_factory=list)
    """What the user should know, but need not act on."""
    manual_steps: list[str] = field(default_factory=list)
    """What the user must do to complete the upgrade."""

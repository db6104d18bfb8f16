"""`gametape rollback`: restore the previous champion."""

from gametape.cli.registry import open_registry


def run_command(reason: str, model_name: str | None) -> None:
    with open_registry(model_name) as registry:
        withdrawn, restored = registry.roll_back(reason)
    print(
        f"Version {restored} of '{registry.name}' is the champion again, "
        f"replacing version {withdrawn}."
    )

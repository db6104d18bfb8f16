"""`gametape promote`: set the champion manually, regardless of the gate's result."""

from gametape.cli.registry import open_registry
from gametape.errors import GametapeError


def run_command(version_or_alias: str, reason: str, model_name: str | None) -> None:
    if not reason.strip():
        raise GametapeError("--reason is empty; it is the only record of why the gate was bypassed")
    with open_registry(model_name) as registry:
        version, champion = registry.resolve_version(version_or_alias), registry.get_champion()
        if version == champion:
            print(f"Version {version} of '{registry.name}' is already the champion.")
        elif registry.set_champion(version, f"by hand: {reason}", expected_champion=champion):
            replaced = f", replacing version {champion}" if champion else ""
            print(f"Version {version} of '{registry.name}' is the champion{replaced}.")
        else:
            raise GametapeError(
                "another process changed the champion at the same time; nothing was changed"
            )

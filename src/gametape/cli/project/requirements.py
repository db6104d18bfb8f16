"""The gametape pin in a project's `requirements.txt`."""

import json
import re
from importlib.metadata import distribution

from gametape import __version__
from gametape.cli.project.files import FileChange, read_text
from gametape.cli.project.plan import UpgradePlan
from gametape.cli.project.template import REQUIREMENTS

_PIN = re.compile(
    r"""
    ^(?P<name>\ufeff?[ \t]*gametape(?:[ \t]*\[[^\]\n]*\])?)
    (?P<source>[ \t]*@[ \t]*\S+?(?=;?(?:\s|$)) | [ \t]*\(?[<>=!~][^;\#\\\r\n]*?)?
    (?P<suffix>[ \t]*(?:;[^\#\\\r\n]*)?(?:[ \t]\#[^\r\n]*)?\r?)$
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def render_requirements(extras: str) -> str:
    """Return a `requirements.txt` that installs this gametape from where it was installed."""
    return (
        "# CI installs these. Use a gametape source that it can reach, and add your DVC remote's\n"
        "# package, such as dvc[s3].\n"
        f"gametape{extras}{_get_installed_source()}\n"
    )


def plan_requirements(plan: UpgradePlan) -> None:
    """Update each gametape pin. Extras, markers, comments and other lines are kept."""
    if (text := read_text(REQUIREMENTS)) is None:
        return
    pins = list(_PIN.finditer(text))
    if not pins or not all(map(_select_source, pins)):
        plan.manual_steps.append(
            f"{REQUIREMENTS} has no gametape pin that can be updated automatically. "
            f"Make it install gametape {__version__}."
        )
    elif (updated := _PIN.sub(_format_pin, text)) != text:
        plan.changes.append(FileChange(REQUIREMENTS, updated))


def _format_pin(pin: re.Match[str]) -> str:
    source = _select_source(pin) or ""
    # Without the space, the marker would be read as part of the URL.
    separator = " " if "@" in source and pin["suffix"].startswith(";") else ""
    return f"{pin['name']}{source}{separator}{pin['suffix']}"


def _select_source(pin: re.Match[str]) -> str | None:
    """Return None if the user chose a source that cannot be translated to this release."""
    source, installed_source = pin["source"] or "", _get_installed_source()
    if "@" not in source:
        return None if "--" in source else f"=={__version__}"  # a `--hash` fits one release only
    # CI can reach a remote URL, but not a path on this machine.
    return None if "file:" in installed_source and "file:" not in source else installed_source


def _get_installed_source() -> str:
    """Return the part of a requirement after the name: `==VERSION` or ` @ URL`."""
    origin = json.loads(distribution("gametape").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f" @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f" @ {origin['url']}" if origin else f"=={__version__}"

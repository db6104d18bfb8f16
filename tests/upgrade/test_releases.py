import re
from pathlib import Path

import pytest

from gametape import __version__
from gametape.cli.main import main
from gametape.cli.project.defaults import list_sections
from gametape.cli.project.files import hash_text
from gametape.cli.project.overrides import parse_values
from gametape.cli.project.releases import detect_release, load_releases
from gametape.cli.project.template import VERSION_FILE, WORKFLOW
from tests.upgrade.record import build_current_release

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


def test_template_and_defaults_match_the_latest_record():
    assert build_current_release() == load_releases()[-1], (
        "The template or a default has changed. Increase __version__ (or, if it is unreleased, "
        "delete its record), run `python -m tests.upgrade.record`, and update CHANGELOG.md."
    )


def test_every_release_has_a_changelog_entry_with_upgrade_steps():
    _, *parts = re.split(r"^## (\S+).*$", CHANGELOG.read_text(encoding="utf-8"), flags=re.M)
    entries = dict(zip(parts[::2], parts[1::2], strict=True))
    first_version, *later_versions = (release.version for release in load_releases())
    assert list(entries) == [*reversed(later_versions), first_version]
    assert all("### Upgrade steps" in entries[version] for version in later_versions)


def test_first_record_describes_the_released_project(project):
    release = load_releases()[0]
    paths = [*Path("stages").rglob("*.*"), Path("dvc.yaml"), WORKFLOW]
    assert release.file_hashes == {path.as_posix(): hash_text(path.read_text()) for path in paths}
    template = "\n".join(release.params_lines)
    assert parse_values(template, list_sections(release.defaults)) == release.defaults


def test_release_is_inferred_without_a_version_file(project):
    assert detect_release(load_releases()).version == "0.1.0"
    main(["upgrade"])
    VERSION_FILE.unlink()
    assert detect_release(load_releases()).version == __version__


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("99.0.0\n", "gametape 99.0.0 .* newer than the installed"),
        ("0.0.1\n", "must name the release .* not '0.0.1'"),
        ("<<<<<<< HEAD\n", "must name the release"),
    ],
)
def test_unknown_release_is_rejected(project, content, message):
    VERSION_FILE.write_text(content)
    with pytest.raises(SystemExit, match=message):
        main(["upgrade"])

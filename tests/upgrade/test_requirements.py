import pytest

from gametape import __version__
from gametape.cli.project import requirements
from gametape.cli.project.plan import UpgradePlan
from gametape.cli.project.template import REQUIREMENTS

INDEX, LOCAL, REMOTE = f"=={__version__}", " @ file:///new", " @ git+https://example.org/g@new"
OTHER_LINES = "\ufeff# gametape==0.1.0\r\ngametape-extras==0.1.0\r\n{}\r\ndvc[s3]"


@pytest.fixture
def plan_upgrade(tmp_path, monkeypatch):
    def plan_for_line(line, installed_source):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(requirements, "_get_installed_source", lambda: installed_source)
        REQUIREMENTS.write_bytes(OTHER_LINES.format(line).encode())
        requirements.plan_requirements(plan := UpgradePlan())
        return plan

    return plan_for_line


@pytest.mark.parametrize(
    ("line", "installed_source", "expected"),
    [
        ("gametape", INDEX, f"gametape{INDEX}"),
        ("gametape==0.1.0", LOCAL, f"gametape{INDEX}"),
        ("GameTape [a, b] >=0.1, <0.2  # why", INDEX, f"GameTape [a, b]{INDEX}  # why"),
        ("gametape~=0.1; os_name=='posix'", INDEX, f"gametape{INDEX}; os_name=='posix'"),
        ("gametape[a] @ file:///old", LOCAL, f"gametape[a]{LOCAL}"),
        (
            "gametape @ file:///old#sha256=1 ; os_name=='nt'",
            INDEX,
            f"gametape{INDEX} ; os_name=='nt'",
        ),
        ("gametape@git+https://example.org/g@old # why", REMOTE, f"gametape{REMOTE} # why"),
    ],
)
def test_pin_is_updated_and_everything_else_is_kept(plan_upgrade, line, installed_source, expected):
    plan = plan_upgrade(line, installed_source)
    assert [change.text for change in plan.changes] == [OTHER_LINES.format(expected)]
    assert not plan.manual_steps


@pytest.mark.parametrize(
    "line",
    [
        "--editable ../gametape",
        "gametape @ git+https://example.org/g@old",
        "gametape==0.1.0 --hash=sha256:1",
        "gametape==0.1.0 \\\r\n    --hash=sha256:1",
    ],
)
def test_pin_that_cannot_be_translated_is_left_to_the_user(plan_upgrade, line):
    plan = plan_upgrade(line, LOCAL)
    assert not plan.changes and f"Make it install gametape {__version__}" in plan.manual_steps[0]

"""The wheel, its optional extras, and the CI workflows."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gametape.cli.main import PRESETS

ROOT = Path(__file__).parents[2]


def test_a_wheel_built_from_the_sdist_creates_a_complete_project(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    code = "import gametape.cli.main as m; print(m.__file__); m.main(['init', '../project'])"
    assert str(site) in subprocess.check_output([sys.executable, "-c", code], cwd=site, text=True)

    directory = tmp_path / "project"
    tracked = subprocess.check_output(["git", "ls-files"], cwd=directory, text=True).split()
    stages = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("stages/**/*.py")}
    assert stages | {"dvc.yaml", ".github/workflows/retrain.yml", "requirements.txt"} < {*tracked}
    packaged_names = {path.name for path in site.rglob("*")}
    assert {"report.html.jinja", *(path.name for path in PRESETS.iterdir())} < packaged_names


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflows_pass_actionlint():
    subprocess.run(["actionlint", *ROOT.glob(".github/workflows/*.yml")], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("module", "overlay", "stage", "extra"),
    [
        ("pyspiel", {"env": {"name": "kuhn"}}, "check", "games"),
        ("deepspeed", {"distributed": {"processes": 2}}, "sft", "deepspeed"),
    ],
)
def test_a_missing_extra_is_named_in_the_error(create_project, module, overlay, stage, extra):
    project = create_project()
    project.update_params(**overlay)
    (project.directory / "stages/__init__.py").write_text(
        f"import sys; sys.modules['{module}'] = None"
    )
    assert f"pip install 'gametape[{extra}]'" in project.run_command("dvc", "repro", stage).stderr

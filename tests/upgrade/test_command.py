import errno
import json
import shutil
from pathlib import Path

import mlflow
import pytest

from gametape import __version__
from gametape.cli import upgrade
from gametape.cli.main import main
from gametape.cli.project import generated_files
from gametape.cli.project.files import apply_change
from gametape.cli.project.template import WORKFLOW, load_generated_files
from gametape.pipeline.config.params import read_yaml
from gametape.pipeline.config.resolution import resolve_params
from tests.formats.released_project import commit_all, extract_project, run_offline


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def append_text(path, text):
    Path(path).write_text(Path(path).read_text() + text)


def assert_matches_template():
    for path, text in load_generated_files().items():
        assert path.read_text() == text
    assert not list(Path().rglob("*.new"))


def test_only_generated_files_change(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(extract_project(tmp_path))
    Path("stages/my_stage.py").write_text("print('mine')\n")
    commit_all(tmp_path)
    before = read_files(tmp_path)
    main(["upgrade"])
    assert_matches_template()
    changed = {name for name, _ in read_files(tmp_path).items() ^ before.items()}
    generated = {path.as_posix() for path in load_generated_files()}
    assert changed - generated == {"params.yaml", "requirements.txt", ".gametape-version"}
    assert "outputs/sft/turns is no longer used" in capsys.readouterr().out


def test_dry_run_lists_the_changes_and_writes_nothing(project, capsys):
    before = read_files(project)
    main(["upgrade", "--dry-run"])
    assert read_files(project) == before
    planned = capsys.readouterr().out.partition("\n\n")[0]
    main(["upgrade"])
    assert "update dvc.yaml" in planned and planned == capsys.readouterr().out.partition("\n\n")[0]


def test_second_upgrade_keeps_an_added_default_and_changes_nothing(project, capsys):
    main(["upgrade"])
    append_text("params.yaml", "checkpoints: {minutes: 5.0}\n")
    before = read_files(project)
    main(["upgrade"])
    assert read_files(project) == before
    assert capsys.readouterr().out.endswith("Nothing was changed.\n")


def test_new_project_is_up_to_date(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["init", ".", "--preset", "wordle"])
    before = read_files(tmp_path)
    main(["upgrade"])
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["stages/sft.py", "dvc.yaml", str(WORKFLOW)])
def test_edited_file_is_kept_beside_the_new_one(project, capsys, name):
    path, new_path = Path(name), Path(f"{name}.new")
    append_text(path, "# edited\n")
    edited_text = path.read_text()
    for _ in range(2):
        main(["upgrade"])
        assert path.read_text() == edited_text
        assert new_path.read_text() == load_generated_files()[path]
        output = capsys.readouterr().out
        assert f"{name} was edited. Copy your changes into {new_path.name}" in output
        assert ("cannot run" in output) == (path != WORKFLOW)


def test_edited_new_file_is_kept_and_an_unneeded_one_is_deleted(project):
    original_text = Path("stages/critic.py").read_text()
    for name in ("stages/sft.py", "stages/critic.py"):
        append_text(name, "# edited\n")
    main(["upgrade"])
    append_text("stages/sft.py.new", "# half merged\n")
    Path("stages/critic.py").write_text(original_text)
    main(["upgrade"])
    assert Path("stages/sft.py.new").read_text().endswith("# half merged\n")
    assert not Path("stages/critic.py.new").exists()


def test_crlf_and_byte_order_mark_are_not_edits(project):
    old_params = read_yaml(Path("params.yaml"))
    del old_params["decoding"]["temperature"]  # the old default
    expected = resolve_params(old_params)
    for name, content in read_files(project).items():
        Path(name).write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    main(["upgrade"])
    for path, text in load_generated_files().items():
        assert path.read_text("utf-8-sig") == text
    assert not list(project.rglob("*.new"))
    assert resolve_params(read_yaml(Path("params.yaml"))) == expected


def test_file_that_left_the_template_is_deleted_unless_edited(project, monkeypatch, capsys):
    unedited, edited = Path("stages/train/mc.py"), Path("stages/train/ilql.py")
    files = {p: text for p, text in load_generated_files().items() if p not in (unedited, edited)}
    monkeypatch.setattr(generated_files, "load_generated_files", lambda: files)
    append_text(edited, "# edited\n")
    main(["upgrade"])
    assert edited.exists() and not unedited.exists()
    assert f"{edited} was edited, and gametape {__version__} no longer" in capsys.readouterr().out


def test_deleted_stage_is_restored_but_a_deleted_workflow_is_not(project):
    WORKFLOW.unlink()
    shutil.rmtree("stages/user")
    main(["upgrade"])
    assert Path("stages/user/clone.py").exists() and not WORKFLOW.exists()


def test_symbolic_link_and_file_mode_are_kept(project):
    Path("params.yaml").rename("shared.yaml").chmod(0o640)
    Path("params.yaml").symlink_to("shared.yaml")
    main(["upgrade"])
    assert Path("params.yaml").is_symlink() and Path("shared.yaml").stat().st_mode & 0o777 == 0o640
    assert len(Path("shared.yaml").read_text().splitlines()) < 80


@pytest.mark.parametrize("completed_count", [1, 2, 3, 4, 12])
def test_interrupted_upgrade_is_completed_by_a_second_run(project, monkeypatch, completed_count):
    append_text("params.yaml", "# a comment of the user's\n")
    monkeypatch.chdir(uninterrupted := shutil.copytree(project, project.with_name("copy")))
    main(["upgrade"])
    monkeypatch.chdir(project)
    completed = []

    def apply_until_failure(change):
        if len(completed) == completed_count:
            raise OSError(errno.EACCES, "Permission denied")
        completed.append(apply_change(change))

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="again to finish"):
        patch.setattr(upgrade, "apply_change", apply_until_failure)
        main(["upgrade"])
    main(["upgrade"])
    assert read_files(project) == read_files(uninterrupted)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no params.yaml"),
        (b"", "params.yaml must be a mapping"),
        (b"seed: [", "params.yaml is not valid YAML"),
        (b"seed: \xff", "params.yaml is not valid YAML"),
        (b"archer: {expectile: 7}", "params.yaml: archer.expectile: "),
        (b"archer: {betta: 7}", "archer.betta: unknown setting"),
        (b"archer.beta: 7", "archer.beta: unknown setting"),
    ],
)
def test_invalid_params_file_stops_the_upgrade_before_any_write(project, content, message):
    Path("params.yaml").unlink()
    if content is not None:
        Path("params.yaml").write_bytes(content)
    before = read_files(project)
    with pytest.raises(SystemExit, match=f"error: .*{message}"):
        main(["upgrade"])
    assert read_files(project) == before


def test_another_dvc_project_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("params.yaml").write_text("seed: 1\n")
    Path("dvc.yaml").write_text("stages: {}\n")
    with pytest.raises(SystemExit, match="is not a gametape project"):
        main(["upgrade"])


@pytest.mark.slow
def test_upgraded_project_trains_and_is_compared_with_the_old_champion(tmp_path):
    project = extract_project(tmp_path)
    commit_all(project)
    old_params = read_yaml(project / "params.yaml")
    del old_params["decoding"]["temperature"]  # the old default
    expected_params = resolve_params(old_params)
    run_offline(project, "gametape", "upgrade")
    run_offline(project, "dvc", "repro")

    resolved = read_yaml(project / "params.resolved.yaml")
    assert resolve_params(resolved) == expected_params
    assert (resolved["seed"], resolved["ilql"]["expectile"]) == (3, 0.9)
    promotion = json.loads((project / "outputs/promotion/metrics.json").read_text())
    assert promotion["version"] == 2 and "over_champion/gain" in promotion, promotion
    uri = f"sqlite:///{project}/mlruns/mlflow.db"
    champion, challenger = (
        mlflow.MlflowClient(uri, uri).get_model_version("gametape", version) for version in "12"
    )
    assert challenger.tags["task"] == champion.tags["task"]

"""Which `params.yaml` the commands use."""

import json
from pathlib import Path

import pytest

from gametape.cli.main import main
from gametape.cli.project.detection import load_params_or_defaults
from gametape.cli.registry import open_registry
from gametape.pipeline.config.resolution import resolve_params

MESSAGES = [{"role": "user", "content": "red"}, {"role": "assistant", "content": "go"}]
FOREIGN_PARAMS = [
    b"",
    b"model: resnet",
    b"- a list",
    b"data: {path: images/, batch: 4}\nmethods: [svm]\nrewards: none\npromote: true",
    b"{{ not yaml",
    b"\xff\x00",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("logs.jsonl").write_text(json.dumps({"messages": MESSAGES, "score": 3}))


@pytest.fixture
def get_registry_name(monkeypatch):
    """Reads the name that the registry commands would use, without a tracking store."""
    for name in ("open_store", "configure_tracking_store"):
        monkeypatch.setattr(f"gametape.cli.registry.{name}", lambda _: None)
    monkeypatch.setattr("gametape.cli.registry.Registry", str)

    def get_name(option=None):
        with open_registry(option) as name:
            return name

    return get_name


@pytest.mark.parametrize("content", FOREIGN_PARAMS)
def test_commands_use_defaults_beside_a_foreign_file(
    content, model_directory, get_registry_name, capsys
):
    Path("params.yaml").write_bytes(content)
    main(["inspect", "logs.jsonl", "--tokens", "--model", str(model_directory())])
    assert "trained go|<|end|>" in capsys.readouterr().out
    assert get_registry_name() == "gametape"


def test_valid_file_of_another_dvc_project_is_ignored():
    Path("params.yaml").write_text("model: {name: resnet50}")
    Path("dvc.yaml").write_text("stages: {train: {cmd: python train.py}}")
    assert load_params_or_defaults() == resolve_params({})


@pytest.mark.parametrize("in_project", [False, True])
def test_commands_use_a_short_file(in_project, model_directory, get_registry_name, capsys):
    if in_project:
        Path("dvc.yaml").touch()
        Path(".gametape-version").touch()
    settings = {
        "data": {"fields": {"reward": "score"}},
        "model": {"name": str(model_directory())},
        "promote": {"model_name": "support"},
    }
    Path("params.yaml").write_text(json.dumps(settings))
    main(["inspect", "logs.jsonl", "--tokens"])
    assert "trained go|<|end|>\nreward  3" in capsys.readouterr().out
    assert get_registry_name() == "support"


def test_invalid_file_in_a_project_is_reported_unless_it_is_not_needed(get_registry_name):
    Path("stages").mkdir()
    Path("stages/check.py").write_text("from gametape.stages.check import run_stage")
    Path("params.yaml").write_text("data: {pth: logs.jsonl}")
    with pytest.raises(SystemExit, match=r"data\.pth: unknown setting"):
        main(["inspect", "logs.jsonl"])
    assert get_registry_name("support") == "support"

import json
import subprocess
import sys

import pytest

from gametape.cli.init import _render_preset
from gametape.cli.main import PRESETS, main
from gametape.cli.project.template import load_params_template
from gametape.pipeline.config.params import read_yaml
from gametape.pipeline.config.resolution import resolve_params

TURN = [{"role": "user", "content": "red \x1b[2J[bold]"}, {"role": "assistant", "content": "go"}]


@pytest.fixture
def log_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = [{"messages": TURN * 2, "reward": 30}, {"messages": TURN}, {"messages": TURN[:1]}]
    (tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, records)))
    return "logs.jsonl"


def test_inspect_prints_counts_without_importing_torch(log_file):
    code = (
        "import sys; from gametape.cli.main import main; main(); assert 'torch' not in sys.modules"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, "inspect", log_file, "--json"], capture_output=True
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "episodes": 2,
        "turns": 3,
        "mean_return": 30,
        "unlabelled": 1,
        "truncated": 0,
        "skipped_no_assistant_message": 1,
    }


def test_inspect_prints_trained_tokens_and_escapes_log_text(log_file, model_directory, capsys):
    main(["inspect", log_file, "--tokens", "--model", str(model_directory()), "--episodes", "1"])
    output = capsys.readouterr().out
    trained = [line for line in output.splitlines() if line.startswith(("trained", "reward"))]
    assert trained == ["trained go|<|end|>", "reward  0", "trained go|<|end|>", "reward  30"]
    assert "\x1b" not in output and "[bold]" in output.replace("|", "").replace("\n", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "absent.jsonl"], "absent.jsonl: no such file or directory"),
        (["inspect", "logs.jsonl", "--field", "mesages=x"], "'mesages' is not one of"),
        (["inspect", "logs.jsonl", "--field", "reward=x"], "has a field 'x'"),
        (["explain", "logs.jsonl"], "no critic in this directory"),
        (["chat"], "no finished run"),
        (["chat", "archer"], "'archer' is not an export"),
        (["chat", "models:/gametape"], "must have the form models:/NAME/NUMBER"),
        (["upgrade"], "is not a gametape project"),
        (["compare"], "no results in this directory"),
        (["retrain"], "no dvc.yaml in this directory"),
        (["ui"], "no runs here yet"),
        (["init", "logs.jsonl"], "not a directory"),
    ],
)
def test_invalid_input_exits_with_an_error_message(log_file, arguments, message):
    with pytest.raises(SystemExit, match=f"error: .*{message}"):
        main(arguments)


def test_init_commits_the_project_without_logs_and_never_overwrites(log_file, tmp_path):
    main(["init", "."])
    tracked = subprocess.check_output(["git", "ls-tree", "-r", "--name-only", "HEAD"], text=True)
    assert {"dvc.yaml", "params.yaml", "stages/sft.py", ".dvc/config"} <= set(tracked.split())
    assert ".gametape-version" in tracked.split()
    assert log_file not in tracked
    (tmp_path / "params.yaml").write_text("mine")
    with pytest.raises(SystemExit, match="already exists"):
        main(["init", "."])
    assert (tmp_path / "params.yaml").read_text() == "mine"


@pytest.mark.parametrize("preset", sorted(PRESETS.iterdir()), ids=lambda path: path.stem)
def test_init_writes_the_preset_into_the_template(tmp_path, preset):
    (path := tmp_path / "params.yaml").write_text(text := _render_preset(preset.stem))
    assert resolve_params(read_yaml(path)) == resolve_params(read_yaml(preset))
    assert (text == load_params_template()) == (preset.stem == "helpdesk")


def test_help_imports_no_slow_library():
    code = (
        "import atexit, sys; from gametape.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    result = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert result.returncode == 0 and "upgrade" in result.stdout
    slow_libraries = {"mlflow", "numpy", "pydantic", "ruamel", "torch", "transformers"}
    assert "argparse" in (modules := set(result.stderr.split())) and not modules & slow_libraries

"""Manual and concurrent promotion, rollback, serving, and relocation of a project."""

import ast
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import pytest
from mlflow.pyfunc.scoring_server import invocations

from gametape.atomic_write import write_atomically
from gametape.cli.main import main
from gametape.episode import Conversation
from gametape.errors import GametapeError
from gametape.export.writer import write_export
from gametape.models.adapters.handle import POLICY
from gametape.models.settings import DecodingSettings
from gametape.release import lock, promotion
from gametape.release.gate import GateResult
from gametape.release.loading import Export
from gametape.release.registry import Registry
from gametape.tracking.connection import translate_tracking_outage
from gametape.tracking.relocation import relocate_store
from tests.support import perturb_parameters

TOOL_CALL = {
    "id": "1",
    "type": "function",
    "function": {"name": "go", "arguments": '{"to": "left"}'},
}
MESSAGES = [{"role": "user", "content": "red"}]


@pytest.fixture
def registry(make_backbone, save, tmp_path, tracker, monkeypatch):
    """A registry with versions 1 to 3. Version 3 supports guided decoding."""
    monkeypatch.chdir(tmp_path)
    backbone, registry = make_backbone(), Registry("gametape")
    for seed, name in enumerate(["a", "b", "ilql"]):
        perturb_parameters(
            backbone.adapters.unfreeze_adapter(backbone.adapters.get_handle(POLICY)), seed + 10
        )
        write_export(save(backbone, name)[0], tmp_path / name, DecodingSettings(temperature=0))
        with tracker.start_run("promote", {}) as run:
            registry.register_export(tmp_path / name, run.id, {}, f"| {name} | 0.5 |")
    return registry


def test_rollbacks_undo_promotions_one_at_a_time(registry):
    for version in ("1", "challenger", "3", "2"):
        main(["promote", version, "--reason", "it's <better>"])
    assert registry.get_tags("2")["promoted"].endswith("by hand: it's <better>")
    for restored_version in ("3", "1"):
        main(["rollback"])
        assert registry.get_champion() == restored_version
    for arguments, expected_message in [
        (["rollback"], "version 1 is the first champion"),
        (["rollback", "--model", "other"], "'other' has no champion"),
        (["promote", "9", "--reason", "x"], "models:/gametape/9: .*not found"),
        (["promote", "best", "--reason", "x"], "no version or alias 'best'"),
        (["promote", "2", "--reason", " "], "--reason is empty"),
    ]:
        with pytest.raises(SystemExit, match=expected_message):
            main(arguments)
    assert registry.get_champion() == "1"
    assert [model.name for model in mlflow.search_registered_models()] == ["gametape"]


def test_concurrent_promotions_are_compared_with_the_current_champion(registry, monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        succeeded = list(
            pool.map(
                lambda version: registry.set_champion(version, "", expected_champion=None), "123"
            )
        )
    assert sum(succeeded) == 1 and registry.get_champion() == "123"[succeeded.index(True)]

    registry.set_champion("1", "", expected_champion=registry.get_champion())
    compared_champions = []

    def evaluate_version(registry, version, champion, context):
        compared_champions.append(champion)
        registry.set_champion("3", "another run", expected_champion="1")
        return GateResult(version > champion, "")

    monkeypatch.setattr(promotion, "_evaluate_version", evaluate_version)
    result = promotion.run_gate(registry, "2", promotion.GateContext("", None, None, None, None))
    assert (compared_champions, result.promoted, registry.get_champion()) == (
        ["1", "3"],
        False,
        "3",
    )

    mlflow.MlflowClient().create_registered_model("gametape.lock")  # a stale lock
    monkeypatch.setattr(lock, "STALE_LOCK_SECONDS", 0.2)
    assert registry.set_champion("2", "", expected_champion="3")


def test_version_serves_each_variant_and_has_results_in_its_model_card(registry, tmp_path):
    served, export = mlflow.pyfunc.load_model("models:/gametape/3"), Export(tmp_path / "ilql")
    tool_messages = [*MESSAGES, {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]}]
    parsed_tool_call = TOOL_CALL | {"function": {"name": "go", "arguments": {"to": "left"}}}
    views = [
        Conversation(MESSAGES),
        Conversation(
            [*MESSAGES, tool_messages[1] | {"content": "", "tool_calls": [parsed_tool_call]}]
        ),
    ]
    rows = [{"messages": MESSAGES}, {"messages": tool_messages}]
    for variant in ("guided", "plain"):
        assert served.predict(rows, {"variant": variant}) == export.policy(variant).reply(views)
    request = json.dumps({"inputs": rows, "params": {"variant": "guided"}})  # the HTTP body
    response = invocations(request, "application/json", served, served.metadata.get_input_schema())
    assert json.loads(response.response)["predictions"] == export.policy("guided").reply(views)
    with pytest.raises(
        mlflow.MlflowException, match="no variant 'best_of_n'; it has plain, guided"
    ):
        served.predict(rows, {"variant": "best_of_n"})

    main(["merge", "models:/gametape@challenger", "merged"])
    assert (
        "## Results\n\n| ilql | 0.5 |\n\n## Limits" in (tmp_path / "merged/README.md").read_text()
    )


def test_stored_model_script_imports_only_the_stable_entry_point_and_no_torch(registry, tmp_path):
    script = next(tmp_path.glob("mlruns/artifacts/models/*/artifacts/mlflow_model.py"))
    imports = [
        ast.unparse(node)
        for node in ast.walk(ast.parse(script.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert imports == [
        "import mlflow",
        "from gametape.serving.python_model import create_python_model",
    ]
    code = """
import sys, mlflow
mlflow.pyfunc.load_model(sys.argv[1])
assert "torch" not in sys.modules
print(sys.modules["gametape"].__file__)
"""
    stdout = subprocess.check_output([sys.executable, "-c", code, script.parent], text=True)
    assert Path(stdout.splitlines()[-1]).is_relative_to(script.parent)  # the packaged source


def test_registered_models_load_after_the_project_moves(
    registry, tmp_path, tmp_path_factory, monkeypatch
):
    expected = Export(tmp_path / "b").policy().reply([Conversation(MESSAGES)])
    moved_project = tmp_path_factory.mktemp("elsewhere") / "my 100% projé'ct"
    shutil.copytree(tmp_path, moved_project)
    shutil.rmtree(tmp_path / "mlruns/artifacts")
    code = f"""
import json, mlflow
from gametape.cli.main import main
main(["promote", "2", "--reason", "moved"])
champion = mlflow.pyfunc.load_model("models:/gametape@champion")
print(json.dumps(champion.predict({{"messages": {MESSAGES}}})))
"""
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=moved_project, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout.splitlines()[-1]) == expected


def test_relocation_updates_the_path_of_a_base_model_inside_the_project(
    make_backbone, model_directory, save, tmp_path, tmp_path_factory, tracker
):
    write_export(
        save(make_backbone(shutil.copytree(model_directory(), tmp_path / "base")))[0],
        tmp_path / "a",
    )
    with tracker.start_run("promote", {}) as run:
        Registry("gametape").register_export(tmp_path / "a", run.id, {})
    moved_project = shutil.copytree(tmp_path, tmp_path_factory.mktemp("elsewhere") / "né")
    shutil.rmtree(tmp_path / "base")
    [manifest] = moved_project.glob("mlruns/artifacts/models/**/gametape.json")
    interrupted_write = write_atomically(manifest)  # never exited, as in a killed process
    abandoned_directory = interrupted_write.__enter__().parent
    relocate_store(moved_project)
    assert not abandoned_directory.exists()
    assert Export(manifest.parent).backbone.settings.name == str(moved_project / "base")


def test_outage_error_does_not_include_the_server_password(tracker, monkeypatch):
    def raise_outage(*_):
        raise mlflow.MlflowException("API request to http://ann:secret@127.0.0.1 failed")

    registry = Registry("gametape")
    monkeypatch.setattr(mlflow.MlflowClient, "get_model_version", raise_outage)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://ann:secret@127.0.0.1")
    with (
        pytest.raises(GametapeError, match=r"^the server .* is not responding"),
        translate_tracking_outage(),
    ):
        registry.get_tags("1")

"""The exports and registered versions of a 0.1.0 project work without an upgrade."""

import io
import json
import sys

import pytest

from gametape import __version__, api
from gametape.cli.main import main
from tests.formats.released_project import SAMPLES, extract_project, run_offline

REPLIES = json.loads((SAMPLES / "replies.json").read_text())
CONVERSATIONS = REPLIES["conversations"]

PYFUNC_PROGRAM = """
import json, sys
import mlflow

if sys.argv[1] == "installed":
    import gametape
mlflow.set_tracking_uri("sqlite:///mlruns/mlflow.db")
model = mlflow.pyfunc.load_model("models:/gametape@champion")
rows = [{"messages": messages} for messages in json.loads(sys.argv[2])]
replies = {variant: model.predict(rows, {"variant": variant}) for variant in ("plain", "guided")}
try:
    model.predict([{"messages": [{"role": "narrator", "content": "Hello"}]}])
except mlflow.MlflowException as error:
    print(json.dumps([sys.modules["gametape"].__version__, replies, error.error_code]))
"""


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    return extract_project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def project(project_directory, monkeypatch):
    monkeypatch.chdir(project_directory)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # also undoes MLflow's own change to it
    return project_directory


@pytest.mark.parametrize("method", REPLIES["exports"])
def test_export_gives_the_released_replies(project, method):
    export = api.Export(f"outputs/export/{method}")
    conversations = [api.Conversation(messages) for messages in CONVERSATIONS]
    variants = export.manifest.policies.values()
    replies = {variant: export.policy(variant).reply(conversations) for variant in variants}
    assert replies == REPLIES["exports"][method]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], REPLIES["exports"]["ilql"]["plain"]),
        (["archer"], REPLIES["exports"]["archer"]["plain"]),
        (["ilql_guided"], REPLIES["exports"]["ilql"]["guided"]),
        (
            ["models:/gametape@champion", "--system", CONVERSATIONS[0][0]["content"]],
            REPLIES["registry"]["1"]["plain"],
        ),
    ],
)
def test_chat_gives_the_released_replies(project, monkeypatch, capsys, arguments, expected):
    user_messages = [messages[1]["content"] for messages in CONVERSATIONS[:2]]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n/new\n".join(user_messages)))
    main(["chat", *arguments])
    assert capsys.readouterr().out.splitlines() == expected[:2]


def test_explain_uses_the_released_critic(project, tmp_path, capsys):
    (tmp_path / "logs.jsonl").write_text(json.dumps({"messages": CONVERSATIONS[2]}))
    main(["explain", str(tmp_path / "logs.jsonl"), "--json"])
    [episode] = json.loads(capsys.readouterr().out)
    assert -1 < episode["messages"][2]["value"] < 1


@pytest.mark.parametrize(
    ("package", "expected_version"), [("installed", __version__), ("bundled", "0.1.0")]
)
def test_registered_version_gives_the_released_replies(project, package, expected_version):
    """Its `served.py` binds to the installed package if that is already imported."""
    command = sys.executable, "-c", PYFUNC_PROGRAM, package, json.dumps(CONVERSATIONS)
    version, replies, error_code = json.loads(run_offline(project, *command).splitlines()[-1])
    assert (version, error_code) == (expected_version, "INVALID_PARAMETER_VALUE")
    assert replies == REPLIES["registry"]["1"]


@pytest.mark.parametrize("command", ["compare", "retrain"])
def test_commands_that_need_the_pipeline_ask_for_an_upgrade(project, command):
    with pytest.raises(SystemExit, match=r"gametape 0\.1\.0.*Run `gametape upgrade`"):
        main([command])

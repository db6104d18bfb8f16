"""Retraining with a DVC remote and an MLflow server, from new logs to a served champion."""

import copy
import json
import random
import subprocess
from urllib.request import Request, urlopen

import mlflow
import pytest

from tests.servers import find_free_port, serving, tracking_server

pytestmark = pytest.mark.slow
CANARY = "zqplantedqz"
PROMPT = [{"role": "user", "content": f"red {CANARY}"}]
SIMULATOR = f"""
from gametape.envs.env import Env
from gametape.envs.env import Step
from gametape.episode import Conversation

class Desk(Env):
    def __init__(self, seed):
        self.messages = [{{"role": "user", "content": "red " + {CANARY[::-1]!r}[::-1]}}]

    def view(self, seat):
        return Conversation(list(self.messages))

    def step(self, reply):
        self.messages.append({{"role": "assistant", "content": reply}})
        return Step([{{"go": 1.0, "left": 0.5}}.get(reply, 0.0)], terminated=True)
"""
POOR_REWARDS, BETTER_REWARDS = {"stop": 0.0, "left": 0.5}, {"stop": 0.0, "left": 0.5, "go": 1.0}
WORSE_REWARDS = {"stop": 0.0, "right": 0.1}


def publish_logs(project, rewards):
    replies = random.Random(0).choices(list(rewards), [3, 1, 1][: len(rewards)], k=400)
    lines = (
        {
            "id": i,
            "messages": [*PROMPT, {"role": "assistant", "content": reply}],
            "reward": rewards[reply],
        }
        for i, reply in enumerate(replies)
    )
    (project.directory / "data/logs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    project.run_checked("dvc", "add", "data/logs.jsonl")
    project.run_checked("dvc", "push", "data/logs.jsonl")
    project.run_checked("git", "add", ".")
    project.run_checked(
        "git", "-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-m", "Logs"
    )


def clone_project(project, directory):
    subprocess.run(["git", "clone", "--quiet", project.directory, directory], check=True)
    clone = copy.copy(project)
    clone.directory = directory
    return clone


def find_files_with_canary(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path.name for path in files if CANARY.encode() in path.read_bytes()]


def test_better_logs_are_promoted_worse_are_not_and_a_rollback_is_served(create_project, tmp_path):
    origin, port, store = create_project(), find_free_port(), tmp_path / "server"
    store.mkdir()
    (origin.directory / "desk.py").write_text(SIMULATOR)
    origin.update_params(
        methods=["archer"],
        data={"path": "data/logs.jsonl"},
        env={"name": "desk:Desk"},
        critic={"joint": {"max_steps": 0}},
        archer={"actor": {"learning_rate": 5e-3}},
        evaluation={"episodes": 20},
    )
    origin.run_checked("dvc", "remote", "add", "--default", "shared", str(tmp_path / "remote"))
    origin.variables["MLFLOW_TRACKING_URI"] = uri = f"http://127.0.0.1:{port}"
    client = mlflow.MlflowClient(uri, uri)

    def run_retrain(project, *options):
        output = project.run_checked(
            "gametape", "retrain", "--summary", "summary.md", *options
        ).stdout
        assert CANARY not in output
        return output, (project.directory / "summary.md").read_text()

    def get_registry_state():
        champion = client.get_registered_model("gametape").aliases["champion"]
        return champion, len(client.search_model_versions())

    with tracking_server(store, port):
        publish_logs(origin, POOR_REWARDS)
        assert "version 1, was **promoted**" in run_retrain(origin, "--promote")[1]

        publish_logs(origin, BETTER_REWARDS)
        _, summary = run_retrain(clone_project(origin, tmp_path / "pull request"))
        assert "**would pass** the gate of `gametape`, against version 1" in summary
        assert "beats champion by +0.5 " in summary and "| archer | 1 |" in summary
        assert get_registry_state() == ("1", 1)

        output, summary = run_retrain(clone_project(origin, tmp_path / "merged"), "--promote")
        assert "version 2, was **promoted**" in summary and get_registry_state() == ("2", 2)
        assert "Running stage 'sft'" not in output  # the pull request's training is fetched

        runner = clone_project(origin, tmp_path / "no registry")
        runner.variables = {"MLFLOW_TRACKING_URI": ""}  # the value of an unset CI secret
        assert "**Nothing was promoted**" in run_retrain(runner, "--promote")[1]
        assert not runner.create_client().search_model_versions()

        publish_logs(origin, WORSE_REWARDS)
        assert "version 3, was **not promoted**" in run_retrain(origin, "--promote")[1]
        assert get_registry_state() == ("2", 3)

        origin.run_checked("gametape", "rollback")
        serve = ["mlflow", "models", "serve", "-m", "models:/gametape@champion"]
        with serving(
            [*serve, "--env-manager", "local"],
            serving_port := find_free_port(),
            tmp_path,
            **origin.variables,
        ):
            body = json.dumps({"inputs": {"messages": PROMPT}}).encode()
            headers = {"Content-Type": "application/json"}
            url = f"http://127.0.0.1:{serving_port}/invocations"
            with urlopen(Request(url, body, headers)) as response:
                assert json.load(response) == {"predictions": ["left"]}

        assert find_files_with_canary(store) == []
        assert CANARY not in origin.run_checked("git", "log", "--all", "--patch").stdout
        origin.update_params(evaluation={"track_report": True})
        origin.run_checked("dvc", "repro", "evaluate")
        assert find_files_with_canary(store) == ["report.html"]

"""Bad input stops `dvc repro` before any training, with one message and a FAILED run."""

import json

import pytest

LINE = json.dumps({"messages": [{"role": "assistant", "content": "hello"}]}) + "\n"
USER_LOGS = {"data": {"path": "data/logs.jsonl"}, "env": {"name": None}}


@pytest.fixture(scope="module")
def initial_project(create_project):
    return create_project()


@pytest.fixture
def project(initial_project, tmp_path):
    return initial_project.copy_to(tmp_path / "project")


@pytest.mark.parametrize(
    ("overlay", "logs", "stage", "expected_message"),
    [
        ({"ilql": {"expectlie": 0.9}}, "", "check", "ilql.expectlie: unknown setting"),
        ({"model": {"name": "./no/such/model"}}, "", "check", "model.name: './no/such/model'"),
        (USER_LOGS, LINE + "{oops\n", "trajectories", "data/logs.jsonl, line 2"),
        (USER_LOGS, LINE * 20, "rewards", "data/logs.jsonl: no training episode has a reward"),
    ],
    ids=["misspelt setting", "unknown model", "malformed line", "no rewards"],
)
def test_the_pipeline_stops_with_one_message(project, overlay, logs, stage, expected_message):
    project.update_params(**overlay)
    (project.directory / "data/logs.jsonl").write_text(logs)
    result = project.run_command("dvc", "repro")

    stage_error, dvc_error = result.stderr.strip().splitlines()
    assert result.returncode != 0
    assert expected_message in stage_error and f"failed to reproduce '{stage}'" in dvc_error
    assert "Running stage 'sft'" not in result.stdout
    run = project.get_latest_runs()[stage]
    parent = project.create_client().get_run(run.data.tags["mlflow.parentRunId"])
    assert run.info.status == parent.info.status == "FAILED"

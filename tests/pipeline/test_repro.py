"""A real `dvc repro`, on a tiny model."""

import json
import re
import urllib.request
from contextlib import chdir

import pytest

from gametape.pipeline.fingerprints.stage_definitions import load_stage_definitions
from tests.servers import find_free_port, serving

METHODS = ["archer", "ilql", "filtered_sft"]
SHORT_PHASE = {"max_steps": 3, "checks": 1}


@pytest.fixture(scope="module")
def trained_project(create_project):
    """Shared by the tests that modify nothing."""
    project = create_project()
    project.update_params(
        model={"quantization": "nf4"},
        env={"logged_episodes": 200},
        evaluation={"episodes": 20},
        critic={"heads": SHORT_PHASE, "joint": SHORT_PHASE},
        archer={"heads": SHORT_PHASE, "actor": SHORT_PHASE},
        ilql={"heads": SHORT_PHASE, "distil": SHORT_PHASE},
    )
    project.executed_stages = project.run_pipeline()
    with chdir(project.directory):
        project.definitions = load_stage_definitions()
    return project


@pytest.fixture
def project(trained_project, tmp_path):
    return trained_project.copy_to(tmp_path / "project")


def test_one_command_ends_in_a_table_and_a_registered_challenger(trained_project):
    assert trained_project.executed_stages == set(trained_project.definitions)
    assert trained_project.last_result.stderr == ""
    scores = trained_project.read_output("evaluation/metrics.json")
    assert set(scores) == {"logs", "sft", *METHODS, "ilql_guided", "optimal"}
    for name, score in scores.items():
        assert score["low"] <= score["return"] <= score["high"]
        assert re.search(
            rf"^ +{name} +{score['return']:.3f} ", trained_project.last_result.stdout, re.MULTILINE
        )
    # Three steps improve nothing, so the gate rejects the challenger; that is not an error.
    assert "Not promoted: the 95% interval" in trained_project.last_result.stdout
    assert set(trained_project.create_client().get_registered_model("gametape").aliases) == {
        "challenger"
    }


def test_the_challenger_is_also_measured_on_the_unquantised_base(trained_project):
    [version] = trained_project.create_client().search_model_versions()
    expected_text = f"On the unquantised base, {version.tags['method']} returns "
    assert (
        expected_text in trained_project.last_result.stdout and expected_text in version.description
    )


def test_each_stage_declares_exactly_the_settings_that_it_reads(trained_project):
    runs = trained_project.get_latest_runs()
    for name in trained_project.executed_stages - {"check"}:
        declared_keys = set(trained_project.definitions[name].params)
        logged_keys = {
            key if key in declared_keys else key.partition(".")[0] for key in runs[name].data.params
        }
        assert logged_keys == declared_keys, name


def test_the_stage_runs_have_one_parent_and_lineage_tags(trained_project):
    runs, client = trained_project.get_latest_runs(), trained_project.create_client()
    commit = trained_project.run_command("git", "rev-parse", "HEAD").stdout.strip()
    stages = [runs[name] for name in trained_project.executed_stages - {"check"}]
    assert len({run.data.tags["mlflow.parentRunId"] for run in stages}) == 1
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert {run.data.tags["mlflow.source.git.commit"] for run in stages} == {commit}

    parent = client.get_run(stages[0].data.tags["mlflow.parentRunId"]).data
    assert parent.metrics["return/ilql"] == runs["result: ilql"].data.metrics["return"]
    assert parent.params["evaluation.episodes"] == "20"
    assert parent.params["critic.heads.weight_decay"] == "10.0"  # a default

    archer = runs["train@archer"]
    assert (
        archer.data.tags["dvc.outputs/tokenize/turns"]
        in (trained_project.directory / "dvc.lock").read_text()
    )
    assert archer.data.tags["base_model.revision"]
    assert 0 < archer.data.metrics["policy/episode_share"] <= 1
    assert len(client.get_metric_history(archer.info.run_id, "policy/curve/loss")) == 3
    files = {file.path for file in client.list_artifacts(archer.info.run_id, "model/adapter")}
    assert "model/adapter/adapter_model.safetensors" in files
    assert all("return" in runs[f"result: {method}"].data.metrics for method in METHODS)


def test_dvc_shows_the_metrics_and_plots(trained_project):
    assert "archer.return" in trained_project.run_command("dvc", "metrics", "show").stdout
    plots = json.loads(trained_project.run_command("dvc", "plots", "show", "--json").stdout)
    assert "errors" not in plots
    assert {"outputs/sft/curves/policy.csv", "outputs/evaluation/returns.json"} <= set(
        plots["data"]
    )


def test_the_ui_serves_the_projects_runs_on_loopback(project):
    port, page = find_free_port(), "api/2.0/mlflow/registered-models/get?name=gametape"
    with serving(["gametape", "ui"], port, project.directory) as server:
        body = urllib.request.urlopen(f"http://127.0.0.1:{port}/{page}").read()
        processes = server.children(recursive=True)
        listening = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert b"challenger" in body
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}


def test_retraining_needs_no_remote_and_no_server(project):
    result = project.run_checked("gametape", "retrain", "--promote")
    assert "**Nothing was promoted**" in result.stdout and "with no champion yet" in result.stdout


def test_a_second_run_does_nothing_and_an_ilql_setting_reruns_only_ilql(project):
    assert project.run_pipeline() == {"check"}
    project.update_params(ilql={"cql_weight": 0.5})
    assert project.run_pipeline() == {"check", "train@ilql", "export@ilql", "evaluate", "promote"}


def test_a_stage_whose_phases_are_all_skipped_still_writes_its_outputs(project):
    skipped = {"max_steps": 0}
    project.update_params(critic={"heads": skipped, "joint": skipped})
    project.run_pipeline("critic")
    assert not list((project.directory / "outputs/critic/curves").iterdir())


@pytest.mark.parametrize("mode", ["temp", pytest.param("queue", marks=pytest.mark.slow)])
def test_an_experiment_in_a_copy_is_logged_to_the_projects_store(project, mode):
    overrides = ("-S", "sft.fit.epochs=2.0", "-S", "++sft.fit.max_steps=4")
    project.run_checked("dvc", "exp", "run", f"--{mode}", "--name", mode, *overrides, "sft")
    if mode == "queue":
        project.run_checked("dvc", "exp", "run", "--run-all")
    runs, client = project.get_latest_runs(), project.create_client()
    assert runs["sft"].data.tags["mlflow.parentRunId"] == runs[mode].info.run_id
    assert runs["sft"].data.params["sft.fit.max_steps"] == "4"
    assert runs["sft"].data.params["sft.fit.epochs"] == "2.0"
    assert client.list_artifacts(runs["sft"].info.run_id, "model/adapter")


def test_an_experiment_in_a_copy_reports_untracked_logs(project):
    (project.directory / "data/logs.jsonl").write_text("{}")
    result = project.run_command(
        "dvc", "exp", "run", "--temp", "-S", "data.path=data/logs.jsonl", "check"
    )
    assert "Run `dvc add data/logs.jsonl`" in result.stderr

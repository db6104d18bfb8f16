"""A short Kuhn poker league, through `dvc repro`."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from gametape.cli.main import PRESETS
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.pipeline.config.params import read_yaml

pytestmark = pytest.mark.slow
ROLES = ["first", "second"]
GENERATIONS = 4
UNIFORM_EXPLOITABILITY = 0.458


def add_message_tokens(model_directory):
    """Give each message of the game one token: a random base model cannot learn to spell moves."""
    episodes = Task(EnvSettings(name="kuhn", logged_episodes=100)).stream_logs()
    texts = {message["content"] for episode in episodes for message in episode.messages}
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    tokenizer.add_tokens(sorted(texts))
    tokenizer.save_pretrained(model_directory)
    model = AutoModelForCausalLM.from_pretrained(model_directory)
    torch.manual_seed(0)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(model_directory)


@pytest.fixture(scope="module")
def trained_project(create_project, model_directory, tmp_path_factory):
    project = create_project()
    base_directory = shutil.copytree(model_directory(), tmp_path_factory.mktemp("kuhn") / "model")
    add_message_tokens(base_directory)
    project.update_params(**read_yaml(PRESETS / "kuhn.yaml"))
    actor = {"batch_size": 32, "learning_rate": 3e-3, "min_steps": 60, "max_steps": 60}
    project.update_params(
        model={
            "name": str(base_directory),
            "optimizer": "adamw",
            "lora": {"rank": 32, "alpha": 32},
        },
        sft={"fit": {"learning_rate": 5e-3, "max_steps": 100}},
        archer={"actor": actor},
        league={
            "generations": GENERATIONS,
            "rollouts": 2000,
            "payoff_games": 2000,
            "distil_games": 3000,
            "distil": {"batch_size": 256, "learning_rate": 3e-3, "max_steps": 100},
        },
        evaluation={"episodes": 50},
    )
    project.run_pipeline()
    return project


def test_each_role_is_exported_evaluated_and_gated(trained_project):
    assert trained_project.last_result.stderr == ""
    scores = trained_project.read_output("evaluation/metrics.json")
    outcomes = trained_project.read_output("promotion/metrics.json")
    for role in ROLES:
        assert (
            trained_project.directory / f"outputs/export/selfplay/{role}/adapter/README.md"
        ).exists()
        assert scores[f"scripted_{role}"]["invalid_share"] == 0
        assert scores[f"selfplay_{role}"]["evidence"] == "simulator"
        assert "over_scripted/low" in outcomes[role]
        assert (
            "challenger"
            in trained_project.create_client().get_registered_model(f"gametape-{role}").aliases
        )
    assert trained_project.run_command("gametape", "chat", "selfplay_first").returncode == 0


def test_the_final_policies_are_less_exploitable_than_uniform_play(trained_project):
    metrics = trained_project.read_output("selfplay/metrics.json")
    assert metrics["invalid_mass"] < 0.25
    assert 0 < metrics["exploitability"] < 0.75 * UNIFORM_EXPLOITABILITY


def test_the_league_is_in_mlflow_the_plots_and_the_report(trained_project):
    run = trained_project.get_latest_runs()["selfplay@league"]
    for metric in ("exploitability", "invalid_share"):
        history = trained_project.create_client().get_metric_history(
            run.info.run_id, f"league/curve/{metric}"
        )
        assert [point.step for point in history] == list(range(GENERATIONS))
    plots = json.loads(trained_project.run_command("dvc", "plots", "show", "--json").stdout)
    assert "errors" not in plots
    expected = {"outputs/selfplay/curves/exploitability.csv", "outputs/selfplay/payoffs/first.csv"}
    assert expected <= set(plots["data"])
    assert (
        "Return of the second"
        in (trained_project.directory / "outputs/evaluation/report.html").read_text()
    )


def test_opponents_come_from_the_registry_a_directory_and_the_hub_on_two_ranks(
    trained_project, tmp_path
):
    project, short_phase = trained_project.copy_to(tmp_path / "project"), {"max_steps": 3}
    project.update_params(
        archer={"heads": short_phase, "actor": short_phase},
        league={
            "generations": 2,
            "rollouts": 100,
            "payoff_games": 50,
            "most_invalid": 1.0,
            "distil_games": 100,
            "distil": short_phase,
        },
    )
    hub_cache, commit = project.directory / "hub/models--ann--bluffer", "a" * 40
    for destination in (project.directory / "old", hub_cache / "snapshots" / commit):
        shutil.copytree(project.directory / "outputs/selfplay/pool/second-1", destination)
    (hub_cache / "refs").mkdir()
    (hub_cache / "refs/main").write_text(commit)
    project.variables |= {"HF_HUB_CACHE": str(hub_cache.parent), "HF_HUB_OFFLINE": "1"}
    opponents = {"first": ["models:/gametape-first/1"], "second": ["old", "ann/bluffer"]}
    project.update_params(league={"opponents": opponents}, distributed={"processes": 2})
    project.run_pipeline("check")
    project.run_pipeline("--single-item", "selfplay")
    assert project.read_output("train/selfplay/league.json")["pools"] == [
        ["scripted", "first-given-1", "first-0"],
        ["scripted", "second-given-1", "second-given-2", "second-1"],
    ]

    project.update_params(league={"opponents": {"second": ["models:/gametape-first/1"]}})
    project.run_pipeline("check")
    result = project.run_command("dvc", "repro", "--single-item", "selfplay")
    assert "plays first, not second" in result.stderr

"""The project's entry points, and the stages that run before any model weights are loaded."""

import ast
import json
import shutil
from pathlib import Path

import pytest

from gametape.errors import GametapeError
from gametape.logs.splits import SPLITS
from gametape.logs.store import load_episodes
from gametape.pipeline.config.params import read_yaml
from gametape.pipeline.runtime.stage_context import StageContext
from gametape.tracking.run import Run

ROOT = Path(__file__).parents[2]
TOKENIZE_STAGES = {"check", "trajectories", "rewards", "tokenize"}
VERSION_0_1_0_PIPELINE = """
stages:
  check: {cmd: python -m stages.check, outs: [outputs/inputs]}
  promote: {cmd: python -m stages.promote, params: [methods, promote]}
"""


def test_the_entry_points_import_only_the_stable_interface():
    imported_names = set()
    for path in ROOT.glob("stages/**/*.py"):
        _docstring, *statements = ast.parse(path.read_text()).body
        if statements:
            import_statement, call = statements
            [alias] = import_statement.names
            assert import_statement.module.startswith("gametape.stages.")
            assert ast.unparse(call) == f"{alias.name}()"
            imported_names.add(alias.name)
    assert len(imported_names) <= 15
    assert imported_names == {"run_stage", "initialize_process"}


@pytest.mark.parametrize(
    ("file", "text", "expected_message"),
    [
        ("dvc.yaml", VERSION_0_1_0_PIPELINE, "Run `gametape upgrade`"),
        ("params.yaml", "selfplay: []\nsimulated_users: []\n", "methods: a list is required"),
        ("unrelated.txt", "", "params.resolved.yaml does not exist; run `dvc repro check`"),
    ],
)
def test_opening_a_stage_context_in_an_unusable_project_gives_the_remedy(
    tmp_path, monkeypatch, file, text, expected_message
):
    monkeypatch.chdir(tmp_path)
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    Path(file).write_text(text)
    with pytest.raises(GametapeError, match=expected_message):
        StageContext("promote", Run())


@pytest.fixture(scope="module")
def tokenized_project(create_project, model_directory):
    """Its model has no weights file, and its reward maps values of mixed types."""
    project = create_project()
    ignore_weights = shutil.ignore_patterns("*.safetensors")
    base_directory = project.directory / "base"
    shutil.copytree(model_directory(), base_directory, ignore=ignore_weights)
    messages = [{"role": "user", "content": "red"}, {"role": "assistant", "content": "go"}]
    records = (
        {"id": index, "messages": messages, "stars": stars}
        for index, stars in enumerate([1, 5, 5, "skipped"] * 10)
    )
    (project.directory / "data/logs.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = {"name": "stars", "values": {1: -1, 5: 1, "skipped": None}}
    project.update_params(
        data={"path": "data/logs.jsonl", "validation_share": 0.0, "test_share": 0.0},
        env={"name": None},
        rewards={"components": {"outcome": {"source": "field", "options": options}}},
        model={"name": str(base_directory)},
    )
    assert project.run_pipeline("tokenize") == TOKENIZE_STAGES
    return project


@pytest.fixture
def project(tokenized_project, tmp_path):
    return tokenized_project.copy_to(tmp_path / "project")


def test_a_reward_mapping_with_mixed_keys_labels_the_logs(tokenized_project):
    metrics = tokenized_project.read_output("rewards/metrics.json")["train"]
    assert metrics["mean_return"] == pytest.approx(1 / 3, abs=1e-3)


def test_tokenize_writes_the_data_metrics_without_model_weights(tokenized_project):
    assert tokenized_project.read_output("tokenize/metrics.json")["data"]["turns"] == 40


def test_tokenize_reruns_only_for_settings_that_affect_tokens(project):
    project.update_params(
        seed=1,
        model={"lora": {"rank": 4}, "quantization": "nf4", "micro_batch_tokens": 64},
        distributed={"zero_stage": 1},
        sft={"fit": {"epochs": 2}},
    )
    assert project.run_pipeline("tokenize") == {"check"}
    project.update_params(model={"tuning": "full", "quantization": "none"})
    assert project.run_pipeline("tokenize") == {"check", "tokenize"}


def test_generated_files_do_not_make_the_git_tree_dirty(project):
    project.run_checked("git", "add", ".")
    identity = ("-c", "user.name=a", "-c", "user.email=a@localhost")
    project.run_checked("git", *identity, "commit", "-m", "Tokenise")
    with (project.directory / "params.resolved.yaml").open("a") as file:
        file.write("# modified\n")
    assert "params.resolved.yaml" in project.run_checked("git", "status", "--porcelain").stdout
    code = "from gametape.pipeline.runtime.lineage import *; print(collect_lineage_tags())"
    assert "'git.dirty': 'false'" in project.run_checked("python", "-c", code).stdout


def test_an_experiment_can_set_a_listed_key_and_add_an_unlisted_one(project):
    overrides = ("-S", "archer.expectile=0.9", "-S", "++ilql.actor_loss=awr")
    result = project.run_command("dvc", "exp", "run", *overrides, "check")
    assert "ilql.actor_loss: unknown setting" in result.stderr
    overrides = ("-S", "~ilql.actor_loss", "-S", "++mc.heads.checks=7")
    project.run_checked("dvc", "exp", "run", *overrides, "check")
    resolved = read_yaml(project.directory / "params.resolved.yaml")
    assert resolved["archer"]["expectile"] == 0.9
    assert (resolved["mc"]["heads"]["checks"], resolved["mc"]["heads"]["max_steps"]) == (7, 2000)


def test_dvc_names_a_foreach_list_that_params_yaml_lacks(project):
    path = project.directory / "params.yaml"
    path.write_text(path.read_text().replace("\nsimulated_users:", "\n#"))
    result = project.run_command("dvc", "repro")
    assert result.returncode != 0
    assert "Could not find 'simulated_users'" in result.stderr


def test_the_rewards_stage_clips_and_reports_outliers_in_every_split(create_project):
    project = create_project()
    messages = [{"role": "user", "content": "red"}, {"role": "assistant", "content": "go"}]
    records = (
        {"id": index, "messages": messages, "reward": index % 2 if index % 100 else 1e6}
        for index in range(4000)
    )
    (project.directory / "data/logs.jsonl").write_text("\n".join(map(json.dumps, records)))
    project.update_params(data={"path": "data/logs.jsonl"}, env={"name": None})
    for stage in ("check", "trajectories", "rewards"):
        result = project.run_checked("python", "-m", f"stages.{stage}")
    assert "Clipped 40 outlier returns to [0, 1]" in result.stdout
    metrics = project.read_output("rewards/metrics.json")
    assert metrics["outliers"] == {"clipped_returns": 40, "low": 0, "high": 1}
    assert metrics["train"]["return_scale"] == pytest.approx(0.5, abs=0.01)
    for split in SPLITS:
        episodes = list(load_episodes(project.directory / "outputs/rewards/episodes", split))
        assert max(episode.episode_return for episode in episodes) == 1
        assert max(episode.components["outcome"] for episode in episodes) == [1e6]

    project.update_params(rewards={"clip_outliers": False})
    for stage in ("check", "rewards"):
        project.run_checked("python", "-m", f"stages.{stage}")
    assert project.read_output("rewards/metrics.json")["train"]["return_scale"] > 1e4

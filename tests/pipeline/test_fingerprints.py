"""A change alters the fingerprints of the stages that it affects, and of no others."""

import datetime
import json
import os
import shutil
from pathlib import Path

import pytest

import gametape
from gametape.models.settings import ModelSettings
from gametape.pipeline.config.encoding import decode_settings
from gametape.pipeline.config.resolution import resolve_params
from gametape.pipeline.fingerprints.hashing import hash_settings
from gametape.pipeline.fingerprints.import_graph import find_data_files
from gametape.pipeline.fingerprints.writer import write_fingerprints

ROOT = Path(__file__).parents[2]
PACKAGE = Path(gametape.__file__).parent
TRAINING_STAGES = {"sft", "critic", "train_archer", "train_ilql", "train_filtered_sft"}
MODEL_STAGES = TRAINING_STAGES | {"tokenize"}
ALL_STAGES = MODEL_STAGES | {"trajectories", "rewards", "export", "evaluate", "promote"}
FILES = {
    "data/logs.jsonl": "{}\n",
    "outcomes.csv": "id,reward\n",
    "data/words.txt": "red\n",
    "my_env.py": "import my_rules\nfrom gametape.envs.helpdesk import Helpdesk\n",
    "my_rules.py": "",
    "my_rewards/__init__.py": "from .terse import score\n",
    "my_rewards/terse.py": "def score(episodes, words): ...\n",
    "unused.py": "",
    # Shadows the installed package, so that a test can edit gametape's source and version.
    "site-packages/gametape-9.dist-info/METADATA": "Name: gametape\nVersion: 9\n",
}


@pytest.fixture(scope="module")
def original_project(create_project, model_directory):
    project = create_project()
    for name, text in FILES.items():
        (project.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (project.directory / name).write_text(text)
    shutil.copytree(PACKAGE, project.directory / "site-packages/gametape")
    shutil.copytree(model_directory(), project.directory / "base")
    terse = {"source": "my_rewards:score", "options": {"words": "data/words.txt"}}
    project.update_params(
        data={"path": "data", "outcomes": "outcomes.csv"},
        env={"name": "my_env:Helpdesk"},
        rewards={"components": {"terse": terse}},
        model={"name": "base"},
    )
    project.variables["PYTHONPATH"] = "site-packages"
    project.fingerprints = compute_fingerprints(project)
    return project


@pytest.fixture
def project(original_project, tmp_path):
    """A copy at the original's path, because fingerprints include the model's absolute path."""
    directory = original_project.directory
    original_project.directory = directory.rename(tmp_path / "original")
    yield original_project.copy_to(directory)
    shutil.rmtree(directory)
    original_project.directory = original_project.directory.rename(directory)


def compute_fingerprints(project):
    project.run_checked("python", "-m", "stages.check")
    paths = (project.directory / "outputs/inputs").iterdir()
    return {path.stem: path.read_text() for path in paths}


def find_changed_stages(project):
    previous, project.fingerprints = project.fingerprints, compute_fingerprints(project)
    return {stage for stage in previous if previous[stage] != project.fingerprints[stage]}


def append_newline(path):
    stat = path.stat()
    path.write_text(path.read_text() + "\n")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))  # as `cp -p` and `rsync` do


@pytest.mark.parametrize(
    ("file", "expected_stages"),
    [
        ("unused.py", set()),
        ("data/logs.jsonl", {"trajectories", "rewards"}),
        ("outcomes.csv", {"trajectories", "rewards"}),
        ("my_rules.py", {"trajectories", "train_ilql", "evaluate", "promote"}),
        ("my_rewards/terse.py", {"rewards", "train_ilql", "evaluate", "promote"}),
        ("data/words.txt", {"rewards", "train_ilql", "evaluate", "promote"}),
        ("base/config.json", MODEL_STAGES),
        ("base/tokenizer.json", MODEL_STAGES),
        ("stages/train/archer.py", {"train_archer"}),
        ("site-packages/gametape/stages/train_archer.py", {"train_archer"}),
        ("site-packages/gametape/methods/archer.py", {"train_archer"}),
        ("site-packages/gametape/methods/token_values.py", {"train_ilql"}),
        ("site-packages/gametape/training/loop.py", TRAINING_STAGES),
        ("site-packages/gametape/evaluation/report.html.jinja", {"evaluate"}),
        ("site-packages/gametape/serving/mlflow_model.py", {"promote"}),
        ("site-packages/gametape/cli/chat.py", set()),
    ],
)
def test_editing_a_file_changes_only_its_dependents(project, file, expected_stages):
    append_newline(project.directory / file)
    assert find_changed_stages(project) == expected_stages


def test_every_package_data_file_is_found_from_a_module():
    """A file that no module names in a string literal would be in no fingerprint."""
    files = {path for path in PACKAGE.rglob("*.*") if path.suffix not in (".py", ".pyc", ".typed")}
    expected = {path for path in files if not path.is_relative_to(PACKAGE / "cli")}
    found = {path for source in PACKAGE.rglob("*.py") for path in find_data_files(source)}
    assert expected and expected <= found


def test_a_new_gametape_version_changes_every_fingerprint(project):
    metadata = project.directory / "site-packages/gametape-9.dist-info/METADATA"
    metadata.write_text("Name: gametape\nVersion: 10\n")
    assert find_changed_stages(project) == ALL_STAGES


def test_a_new_hub_revision_changes_the_stages_that_use_the_model(project):
    cache = project.directory / "hub/models--ann--base"
    project.variables |= {"HF_HUB_CACHE": str(cache.parent), "HF_HUB_OFFLINE": "1"}
    project.update_params(model={"name": "ann/base"})
    (cache / "refs").mkdir(parents=True)
    for commit in ("a" * 40, "b" * 40):
        shutil.copytree(project.directory / "base", cache / "snapshots" / commit)
        (cache / "refs/main").write_text(commit)
        assert find_changed_stages(project) == MODEL_STAGES


def test_only_methods_that_use_the_simulator_depend_on_decoding(project):
    project.update_params(decoding={"temperature": 0.5})
    assert find_changed_stages(project) == {"train_ilql"}
    project.update_params(ilql={"other_betas": []}, archer={"online": {"rounds": 3}})
    assert find_changed_stages(project) == {"train_ilql", "train_archer"}
    project.update_params(decoding={"temperature": None})
    assert find_changed_stages(project) == {"train_archer"}


def test_the_task_hash_covers_the_simulator_and_reward_but_not_the_logs_or_gametape(project):
    def get_task_after_edit(file):
        append_newline(project.directory / file)
        return json.loads(compute_fingerprints(project)["promote"])["task"]

    unrelated_files = ("data/logs.jsonl", "site-packages/gametape/envs/env.py")
    tasks = {get_task_after_edit(file) for file in unrelated_files}
    assert len(tasks) == 1
    tasks |= {get_task_after_edit(file) for file in ("my_rules.py", "my_rewards/terse.py")}
    assert len(tasks) == 3
    previous_task = get_task_after_edit("unused.py")
    project.update_params(data={"fields": {"reward": "stars"}})
    assert get_task_after_edit("unused.py") != previous_task


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugins")
    # The imported module has package data, which must stay out of the task hash.
    (directory / "pinned_rewards.py").write_text("from gametape.evaluation import report\n")
    return directory


@pytest.fixture
def load_fingerprint(tmp_path, monkeypatch, plugin_directory):
    """Computes a stage's fingerprint in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(plugin_directory)
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    Path("words.txt").write_text("red\n")

    def load_fingerprint(stage, overrides):
        write_fingerprints(resolve_params(overrides), ModelSettings(revision="a"))
        return json.loads(Path(f"outputs/inputs/{stage}.json").read_text())

    return load_fingerprint


def create_field_reward(values):
    stars = {"source": "field", "clip": [0, 1], "options": {"name": "stars", "values": values}}
    return {"env": {"name": None}, "rewards": {"components": {"stars": stars}}}


PLUGIN_COMPONENTS = {
    "terse": {
        "source": "pinned_rewards:score",
        "options": {"words": "words.txt", "since": datetime.date(2024, 1, 2)},
    },
    "cost": {"source": "turn_cost", "weight": 0.1},
}
WORDLE = {"name": "wordle", "options": {"separator": ""}}


@pytest.mark.parametrize(
    ("overrides", "expected_hash"),
    [
        ({}, "3c142100f0c26d307397ae9b2c4c125e"),
        (
            {"env": WORDLE, "data": {"fields": {"reward": "score"}}},
            "0daeca76c2b9992d277cbd03ef101b13",
        ),
        (create_field_reward({9: 0, 10: 1, 2.5: None}), "a870c440dfdf4a4ffe11d61ecaa23f1b"),
        (create_field_reward({True: 1, False: 0}), "17f4db1fe25f361d59f12664272e27fa"),
        (create_field_reward({"👍": 1, "👎": 0}), "a57f845472b0038a11c6bbb13be4e378"),
        ({"rewards": {"components": PLUGIN_COMPONENTS}}, "e1540caaee9af8be3649c4fc29d49f19"),
    ],
)
def test_the_task_hash_is_that_of_version_0_1_0(load_fingerprint, overrides, expected_hash):
    """Registered versions store the hash, and a different one would block every promotion."""
    assert load_fingerprint("promote", overrides)["task"] == expected_hash


MIXED_KEYS = {2: "a", "2": "b", None: "c", False: "d", datetime.date(2024, 1, 2): "e"}


def test_the_hash_of_mixed_keys_depends_on_their_types_and_not_on_their_order():
    assert hash_settings(MIXED_KEYS) == hash_settings(dict(reversed(MIXED_KEYS.items())))
    assert hash_settings(MIXED_KEYS) != hash_settings(MIXED_KEYS | {2: "b", "2": "a"})


def test_a_simulators_options_keep_their_key_types_in_the_fingerprint(load_fingerprint):
    fingerprint = load_fingerprint("train_ilql", {"env": {"options": {"table": MIXED_KEYS}}})
    assert decode_settings(fingerprint["play"])["env"]["options"] == {"table": MIXED_KEYS}

import os
import signal
import subprocess
import sys

import pytest
import torch

from gametape.errors import GametapeError
from gametape.training import checkpoints
from gametape.training.checkpoints import Checkpoint, Checkpoints
from gametape.training.stepper import Stepper
from tests.training.programs import (
    RANDOM_INIT_CONFIG,
    inject_before_step,
    load_weights,
    train_all_methods,
)

MODEL_SETTINGS = {"quantization": "none", "precision": "fp32", "micro_batch_tokens": 128}


class SimulatedCrash(BaseException):
    pass


def raise_crash():
    raise SimulatedCrash


def train_with_restarts(
    monkeypatch, model, output_directory, minutes, action, failing_step, **options
):
    """Restart until training completes. Return the metrics recorder and the number of starts."""
    for start_count in range(1, 99):
        with monkeypatch.context() as patch:
            patch.setattr(Stepper, "run_step", inject_before_step(failing_step, action))
            checkpoint_store = Checkpoints(output_directory.with_name("checkpoints"), minutes)
            try:
                return train_all_methods(
                    model, output_directory, checkpoints=checkpoint_store, **options
                ), start_count
            except (SimulatedCrash, KeyboardInterrupt):
                continue
    raise AssertionError("training did not complete in 98 starts")


def assert_same_weights(first, second):
    torch.testing.assert_close(load_weights(first), load_weights(second), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("model", "sampling"),
    [({"lora": {"dropout": 0.1}}, True), ({"config": RANDOM_INIT_CONFIG, "tuning": "full"}, False)],
    ids=["dropout, sampling and online rounds", "muon"],
)
def test_resumed_training_gives_identical_weights_and_metrics(
    model_directory, tmp_path, monkeypatch, model, sampling
):
    model = MODEL_SETTINGS | {"name": str(model_directory())} | model
    expected = train_all_methods(model, tmp_path / "uninterrupted", sampling=sampling)
    actual, start_count = train_with_restarts(
        monkeypatch, model, tmp_path / "resumed", 0, raise_crash, 6, sampling=sampling
    )
    assert start_count > 6
    assert_same_weights(tmp_path / "uninterrupted", tmp_path / "resumed")
    assert (actual.points, actual.metrics) == (expected.points, expected.metrics)
    filenames = [path.name for path in (tmp_path / "checkpoints").iterdir()]
    assert len(filenames) == len(
        {name.partition("-")[0] for name in filenames}
    )  # one file per phase


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_a_checkpoint_after_the_current_step(
    model_directory, tmp_path, monkeypatch, signal_number
):
    model, original_handler = (
        MODEL_SETTINGS | {"name": str(model_directory())},
        signal.getsignal(signal_number),
    )
    monkeypatch.setattr(
        Stepper, "run_step", inject_before_step(3, lambda: os.kill(os.getpid(), signal_number))
    )
    with pytest.raises(KeyboardInterrupt):
        train_all_methods(model, tmp_path, checkpoints=Checkpoints(tmp_path, minutes=60))
    assert Checkpoints(tmp_path).allocate_file("policy").load().metadata["done"] == 3
    assert signal.getsignal(signal_number) == original_handler


def test_full_disk_leaves_the_previous_checkpoint_intact(tmp_path, monkeypatch):
    file, save_file = Checkpoints(tmp_path).allocate_file("p"), checkpoints.save_file
    file.save(Checkpoint({"weights": {"w": torch.ones(999)}}, "last"))

    def save_truncated_file(tensors, path, metadata):
        save_file(tensors, path, metadata)
        os.truncate(path, 100)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", save_truncated_file)
    with pytest.raises(GametapeError, match=r"No space left.*previous one is intact"):
        file.save(Checkpoint({"weights": {"w": torch.zeros(999)}}, "next"))
    assert list(tmp_path.iterdir()) == [file.path]
    assert (file.load().metadata, file.load().parts["weights"]["w"].sum()) == ("last", 999)


def test_killed_writes_do_not_accumulate_temporary_files(tmp_path):
    file = Checkpoints(tmp_path).allocate_file("p")
    program = """
import os, pathlib, sys
from gametape.atomic_write import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("incomplete")
    os._exit(0)  # skips cleanup, as SIGKILL does
"""
    subprocess.run([sys.executable, "-c", program, file.path], check=True)
    assert list(tmp_path.iterdir()) and file.load() is None
    file.save(Checkpoint({}, "next"))
    assert list(tmp_path.iterdir()) == [file.path]


def test_pickle_file_is_rejected(tmp_path):
    file = Checkpoints(tmp_path).allocate_file("p")
    torch.save({"weights": {}}, file.path)
    with pytest.raises(GametapeError, match="Delete its directory"):
        file.load()


def test_load_or_compute_returns_the_stored_value_on_resume(tmp_path):
    first, second = (
        Checkpoints(tmp_path).load_or_compute("m", lambda x=x: [x]) for x in (1.5, 2.5)
    )
    assert first == second == [1.5]

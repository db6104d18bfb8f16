"""`dvc repro` on the smoke preset resumes after SIGKILL, SIGTERM and SIGINT."""

import os
import random
import re
import signal
import sys
import time

import psutil
import pytest
import torch

from tests.training.programs import load_weights

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed")]
SHORT_PHASE = {"max_steps": 20, "checks": 2}
TRAINING_STAGES = ["sft", "critic", "train@archer", "train@ilql", "train@filtered_sft"]


def create_smoke_project(create_project, processes=1, minutes=0):
    project = create_project()
    project.update_params(
        env={"logged_episodes": 200},
        evaluation={"episodes": 20, "tuning_episodes": 20},
        distributed={"processes": processes},
        filtered_sft={"fit": {"min_steps": 60}},
        checkpoints={"minutes": minutes},
        critic={"heads": SHORT_PHASE, "joint": SHORT_PHASE},
        archer={"heads": SHORT_PHASE, "actor": SHORT_PHASE},
        ilql={"heads": SHORT_PHASE, "distil": SHORT_PHASE},
    )
    return project


def wait_until(condition, dvc):
    deadline = time.monotonic() + 300
    while not condition() and dvc.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def list_checkpoints(project, stage):
    return list(project.directory.glob(f"outputs/checkpoints/{stage}/*/*.safetensors"))


def wait_for_checkpoints(project, stage, count, dvc):
    """Count saves instead of seconds: a fast machine could finish the stage during a timed wait."""
    saves = set()

    def has_enough_saves():
        saves.update((file, file.stat().st_mtime_ns) for file in list_checkpoints(project, stage))
        return len(saves) >= count

    wait_until(has_enough_saves, dvc)


def run_pipeline_with_kills(project, rng):
    """Kill DVC's process group once in each stage. Return those stages and the combined output."""
    killed, output = [], ""
    while True:
        with project.start_command("dvc", "repro") as dvc:
            for line in dvc.stdout:
                output += line
                if (match := re.match("Running stage '(.+)'", line)) and match[1] not in killed:
                    killed.append(stage := match[1])
                    if (
                        stage in TRAINING_STAGES
                    ):  # a random delay would nearly always end during the imports
                        wait_for_checkpoints(project, stage, rng.randint(1, 4), dvc)
                    else:
                        time.sleep(rng.uniform(0, 0.3 if stage == "check" else 1.5))
                    os.killpg(dvc.pid, signal.SIGKILL)
                    break
            else:
                assert dvc.wait() == 0, output[-3000:]
                return killed, output


@pytest.mark.parametrize("processes", [1, 2])
def test_a_kill_in_every_stage_changes_no_adapter(create_project, processes):
    reference, interrupted = (
        create_smoke_project(create_project, processes, minutes) for minutes in (5, 0)
    )
    result = reference.run_command("dvc", "repro", "train")
    assert (result.returncode, result.stderr) == (0, "")

    killed, output = run_pipeline_with_kills(interrupted, random.Random(processes))

    assert {*TRAINING_STAGES, "trajectories", "rewards", "export@ilql", "evaluate", "promote"} < {
        *killed
    }
    assert len(re.findall("resuming from step|already completed", output)) >= len(TRAINING_STAGES)
    for stage in ("sft", "critic", "train"):
        expected, actual = (
            load_weights(project.directory / "outputs" / stage)
            for project in (reference, interrupted)
        )
        assert expected
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert not list(interrupted.directory.glob("outputs/checkpoints/*"))
    for stage in TRAINING_STAGES:
        [run] = interrupted.find_runs(stage)
        assert run.info.status == "FINISHED"
        assert run.data.metrics == reference.get_latest_runs()[stage].data.metrics
        assert run.data.tags.get("processes", "1") == str(processes)


def test_a_signal_saves_a_checkpoint_and_a_changed_setting_discards_it(create_project, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/sh")  # on Debian, it remains the stage's parent
    project = create_smoke_project(create_project, minutes=60)
    project.update_params(sft={"fit": {"epochs": 1e4}})

    def is_training():
        time.sleep(0.5)
        running = (run for run in project.find_runs("sft") if run.info.status == "RUNNING")
        return any("policy/curve/held_out_loss" in run.data.metrics for run in running)

    def interrupt_training(send_signal):
        """Call `send_signal` with DVC's process id once sft is training, and return the output."""
        with project.start_command("dvc", "repro", "sft") as dvc:
            for line in dvc.stdout:
                if "Running stage 'sft'" in line:
                    break
            wait_until(is_training, dvc)
            *_, stage = psutil.Process(dvc.pid).children(recursive=True)
            time.sleep(1)
            send_signal(dvc.pid)
            output = dvc.stdout.read()
        assert not psutil.wait_procs([stage], timeout=30)[1] or stage.status() == "zombie"
        return output

    interrupt_training(lambda pid: os.kill(pid, signal.SIGTERM))  # which DVC does not forward
    [run], [first] = project.find_runs("sft"), list_checkpoints(project, "sft")
    assert run.info.status == "KILLED"

    project.update_params(sft={"fit": {"learning_rate": 1e-4}})
    assert "resuming from" not in interrupt_training(lambda pid: os.killpg(pid, signal.SIGINT))
    [second] = list_checkpoints(project, "sft")
    assert second.parent != first.parent
    assert [run.info.status for run in project.find_runs("sft")] == ["KILLED", "KILLED"]

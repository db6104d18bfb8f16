"""Compares real DeepSpeed on two CPU ranks with a single process."""

import json
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import psutil
import pytest
import torch

from gametape.models.adapters.handle import POLICY
from gametape.models.values.heads import TokenHeads, TurnHeads
from tests.training.programs import RANDOM_INIT_CONFIG, load_weights, train_all_methods

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="DeepSpeed is for Linux")
slow = pytest.mark.slow
MODELS = {
    "lora": {"quantization": "none"},
    "nf4": {"quantization": "nf4", "activation_checkpointing": True},
    "full": {"quantization": "none", "tuning": "full"},
    "prefix": {"quantization": "none", "tuning": "prefix"},
    "muon": {"quantization": "none", "tuning": "full", "config": RANDOM_INIT_CONFIG},
}
PRETRAINED = ["lora", "nf4", "full", "prefix"]


@pytest.fixture(scope="module")
def model_settings_factory(model_directory):
    common_settings = {
        "name": str(model_directory()),
        "precision": "fp32",
        "micro_batch_tokens": 96,
    }
    return lambda kind: common_settings | MODELS[kind]


@pytest.fixture(scope="module")
def single_process_weights(model_settings_factory, tmp_path_factory):
    @cache
    def train_and_load_weights(kind):
        train_all_methods(
            model_settings_factory(kind), output_directory := tmp_path_factory.mktemp(kind)
        )
        return load_weights(output_directory)

    return train_and_load_weights


def run_on_two_ranks(distributed, runs, **options):
    """Return the exit status, stderr, and the addresses on which the processes listened."""
    arguments = {"distributed_settings": {"processes": 2} | distributed, "runs": runs, **options}
    command = [sys.executable, "-m", "tests.training.programs", json.dumps(arguments, default=str)]
    listen_addresses, processes = set(), set()
    with psutil.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.PIPE) as launcher:
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline:
            try:
                stderr = launcher.communicate(timeout=1)[1].decode()
                break
            except subprocess.TimeoutExpired:
                processes |= {launcher, *launcher.children(recursive=True)}
                pids = {process.pid for process in processes}
                listen_addresses |= {
                    connection.laddr.ip
                    for connection in psutil.net_connections()
                    if connection.status == "LISTEN" and connection.pid in pids
                }
        else:
            launcher.kill()
            raise AssertionError("the ranks did not exit within 600 seconds")
    assert not [process for process in processes if process.is_running()]
    return launcher.returncode, stderr, listen_addresses


@pytest.mark.parametrize(
    ("distributed", "kinds"),
    [
        ({"zero_stage": 3}, ["nf4"]),
        pytest.param({"zero_stage": 0}, ["muon"], marks=slow),
        *(pytest.param({"zero_stage": stage}, PRETRAINED, marks=slow) for stage in range(4)),
        *(
            pytest.param({"zero_stage": stage, "offload_optimizer": True}, ["nf4"], marks=slow)
            for stage in (1, 2, 3)
        ),
    ],
    ids=str,
)
def test_two_ranks_match_single_process_weights(
    model_settings_factory, single_process_weights, make_backbone, tmp_path, distributed, kinds
):
    runs = [
        {"model": model_settings_factory(kind), "output_directory": tmp_path / kind}
        for kind in kinds
    ]
    assert run_on_two_ranks(distributed, runs) == (0, "", {"127.0.0.1"})
    for kind in kinds:
        weights = load_weights(tmp_path / kind)
        assert all(tensor.numel() for tensor in weights.values())
        # With full fine-tuning, the optimiser amplifies the rounding error of near-zero gradients.
        # Each tensor's mean error is still below 1e-4, and no error exceeds one step of 1e-3.
        is_full_finetuning = MODELS[kind].get("tuning") == "full"
        torch.testing.assert_close(
            weights, single_process_weights(kind), rtol=0, atol=1e-3 if is_full_finetuning else 1e-4
        )
        assert (
            max(
                (weights[key] - expected).abs().mean()
                for key, expected in single_process_weights(kind).items()
            )
            < 1e-4
        )
        backbone = make_backbone(adapters=False, **MODELS[kind])
        for method in ("sft", "critic", "archer", "ilql"):
            backbone.adapters.load_adapter(POLICY, tmp_path / kind / method / POLICY)
        TurnHeads.load(tmp_path / kind / "archer/heads.safetensors")
        TokenHeads.load(tmp_path / kind / "ilql/heads.safetensors")


@slow
@pytest.mark.parametrize(
    ("kind", "expected_status", "expected_message", "stages"),
    [
        ("raise", 1, "rank 1 failed", (0, 1)),
        ("kill", 1, "rank 1 was killed by SIGKILL", (2, 3)),
        ("terminate", 130, "", (3, 2)),
    ],
)
def test_rank_failure_stops_both_ranks_and_resumes_with_another_zero_stage(
    model_settings_factory,
    single_process_weights,
    tmp_path,
    kind,
    expected_status,
    expected_message,
    stages,
):
    minutes = 60 if kind == "terminate" else 0
    runs = [
        {
            "model": model_settings_factory("lora"),
            "output_directory": tmp_path / "out",
            "minutes": minutes,
        }
    ]
    first_settings, resumed_settings = ({"zero_stage": stage} for stage in stages)
    exit_status, stderr, _ = run_on_two_ranks(
        first_settings, runs, failure={"kind": kind, "step": 11}
    )
    assert (exit_status, stderr.count("Traceback"), expected_message in stderr) == (
        expected_status,
        kind == "raise",
        True,
    )
    assert ("ZeroDivisionError" in stderr) == (kind == "raise")
    assert (tmp_path / "3-joint.safetensors").exists()

    assert run_on_two_ranks(resumed_settings, runs)[:2] == (0, "")
    torch.testing.assert_close(
        load_weights(tmp_path / "out"), single_process_weights("lora"), rtol=0, atol=1e-4
    )


@slow
def test_sampling_and_online_rounds_resume_exactly_on_two_ranks(model_settings_factory, tmp_path):
    run = {"model": model_settings_factory("lora"), "sampling": True}
    uninterrupted_run = run | {"output_directory": tmp_path / "uninterrupted"}
    resumed_run = run | {"output_directory": tmp_path / "resumed", "minutes": 0}
    assert run_on_two_ranks({}, [resumed_run], failure={"kind": "kill", "step": 27})[0] == 1
    assert (tmp_path / "6-online.safetensors").exists()
    assert run_on_two_ranks({}, [resumed_run, uninterrupted_run])[:2] == (0, "")
    torch.testing.assert_close(
        load_weights(uninterrupted_run["output_directory"]),
        load_weights(resumed_run["output_directory"]),
        rtol=0,
        atol=0,
    )


@slow
def test_user_deepspeed_config_does_not_change_the_weights(
    model_settings_factory, single_process_weights, tmp_path
):
    auto = dict.fromkeys(("reduce_bucket_size", "stage3_param_persistence_threshold"), "auto")
    config = {
        "zero_optimization": {"stage": 3, **auto},
        "bf16": {"enabled": True},
        "optimizer": {"type": "AdamW", "params": {"lr": "auto"}},
        "gradient_clipping": 0.001,
        "train_batch_size": "auto",
    }
    (path := tmp_path / "deepspeed.json").write_text(json.dumps(config))
    runs = [{"model": model_settings_factory("lora"), "output_directory": tmp_path / "out"}]
    assert run_on_two_ranks({"deepspeed_config": path}, runs)[:2] == (0, "")
    torch.testing.assert_close(
        load_weights(tmp_path / "out"), single_process_weights("lora"), rtol=0, atol=1e-4
    )

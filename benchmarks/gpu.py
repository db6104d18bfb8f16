"""Checks the CUDA path against the CPU, and times it on a random model of the gpu preset's shape.

Nothing is downloaded. The model takes 17 GB of disk during the run. Without a GPU, a tiny model is
used instead, which shows only that the benchmark runs.
"""

import argparse
import json
import os
import random
import resource
import string
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from gametape import api
from gametape.metrics_recorder import MetricPoint, MetricsRecorder
from gametape.models.loading.tokenizer import create_byte_tokenizer

SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
LARGE = dict(zip(SIZES, (4096, 12800, 40, 32), strict=True))
LARGE |= {"num_key_value_heads": 8, "vocab_size": 100352}
TINY = dict(zip(SIZES, (64, 128, 2, 4), strict=True)) | {
    "num_key_value_heads": 2,
    "vocab_size": 258,
}
TOKENS, TURNS = 2048, 8
SKIP = api.FitSettings(epochs=1, batch_size=1, learning_rate=1, max_steps=0)
# The largest relative difference from the CPU's losses in fp32 that passes.
TOLERANCES = {"fp32": 0.01, "bf16": 0.1}
HAS_GPU = torch.cuda.is_available()


def save_random_model(directory: Path, shape: Mapping[str, int], device: str) -> Path:
    config = AutoConfig.for_model(
        "granite", tie_word_embeddings=True, max_position_embeddings=2 * TOKENS, **shape
    )
    config.attention_multiplier = (config.hidden_size / config.num_attention_heads) ** -0.5
    torch.manual_seed(0)
    with torch.device(device):
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)
    create_byte_tokenizer().save_pretrained(directory)
    return directory


def create_dialogues(count: int, tokens: int) -> list[api.Episode]:
    """Each has `tokens` tokens, half of them in replies, and shares no prefix with another."""
    rng, length = random.Random(0), tokens // (2 * TURNS) - 1

    def create_messages() -> list[dict[str, str]]:
        texts = ("".join(rng.choices(string.ascii_letters, k=length)) for _ in range(2 * TURNS))
        return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]

    return [
        api.Episode(str(i), str(i), create_messages(), [rng.gauss(0, 1) for _ in range(TURNS)])
        for i in range(count)
    ]


def train_method(job: api.Job, method: str, heads: api.FitSettings, fit: api.FitSettings) -> None:
    """`fit` applies to the phases that train an adapter, and `heads` to the others."""
    if method == "sft":
        api.train_sft(job, api.SftSettings(fit=fit))
    elif method == "ilql":
        settings = api.IlqlSettings(trunk="shared", heads=heads, joint=fit, distil=heads)
        api.train_ilql(job, settings)
    else:
        critic = api.train_critic(
            job, api.CriticSettings(text_encoder=None, heads=heads, joint=SKIP)
        )
        api.train_archer(job, critic, api.ArcherSettings(heads=heads, joint=fit, actor=fit, beta=1))


def collect_losses(model: Path, precision: str) -> list[float]:
    """Return the loss of every step of every method on a small task. Also runs decoding."""
    backbone = api.Backbone(api.ModelSettings(name=str(model), precision=precision))
    logs = create_dialogues(16, 128)
    job = api.Job.of(backbone, logs[:12], logs[12:])
    fit = api.FitSettings(epochs=1, batch_size=4, learning_rate=1e-3, max_steps=3, tolerance=99)
    for method in ("sft", "ilql", "archer"):
        train_method(job, method, fit, fit)
    api.Actor(backbone).generate(
        [logs[0].get_conversation_before(1)], api.DecodingSettings(max_new_tokens=4)
    )
    return [point.values["loss"] for point in job.journal.points if "loss" in point.values]


def compare_with_cpu(model: Path) -> dict[str, float]:
    command = [sys.executable, __file__, "--losses-of", str(model)]
    cpu_environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    cpu_losses = json.loads(subprocess.check_output(command, env=cpu_environment).splitlines()[-1])
    return {
        precision: max(
            abs(a / b - 1)
            for a, b in zip(collect_losses(model, precision), cpu_losses, strict=True)
        )
        for precision in TOLERANCES
    }


def get_time() -> float:
    if HAS_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_matmul_tflops(dtype: torch.dtype) -> float:
    size, best = 8192 if HAS_GPU else 1024, 0.0
    matrix = torch.randn(size, size, dtype=dtype, device="cuda" if HAS_GPU else "cpu")
    for _ in range(20):
        start = get_time()
        matrix @ matrix
        best = max(best, 2 * size**3 / (get_time() - start) / 1e12)
    return best


def measure_throughput(job: api.Job, method: str, steps: int, peak: float) -> dict[str, Any]:
    """Report the median step, which excludes warm-up, of each phase that trains an adapter."""
    rates, tokens, step_start = defaultdict(list), 0, get_time()

    def count_tokens(_layer: Any, inputs: tuple[torch.Tensor]) -> None:
        nonlocal tokens
        tokens += inputs[0].numel() * torch.is_grad_enabled()

    def record_step(point: MetricPoint) -> None:
        nonlocal tokens, step_start
        if "loss" in point.values:
            rates[point.phase].append(tokens / (get_time() - step_start))
        tokens, step_start = 0, get_time()

    if HAS_GPU:
        torch.cuda.reset_peak_memory_stats()
    fit = api.FitSettings(epochs=steps, batch_size=4, learning_rate=1e-5, max_steps=steps)
    with job.backbone.adapters.base_model.get_input_embeddings().register_forward_pre_hook(
        count_tokens
    ):
        train_method(replace(job, journal=MetricsRecorder(on_point=record_step)), method, SKIP, fit)
    result: dict[str, Any] = {}
    for phase, phase_rates in rates.items():
        utilization = (
            median(phase_rates) * count_flops_per_token(job.backbone.config) / (peak * 1e12)
        )
        result[phase] = {
            "tokens_per_s": round(median(phase_rates)),
            "share_of_peak": round(utilization, 3),
        }
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return result | {
        "peak_gb": round((torch.cuda.max_memory_reserved() if HAS_GPU else host) / 1e9, 1)
    }


def count_flops_per_token(config: Any) -> float:
    """Forward and backward through frozen layers, excluding recomputation and the vocabulary."""
    width = config.hidden_size
    keys = width * config.num_key_value_heads / config.num_attention_heads
    weights = 2 * width * (width + keys) + 3 * width * config.intermediate_size
    return config.num_hidden_layers * (4 * weights + 6 * width * TOKENS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not needed")
    parser.add_argument("--steps", type=int, default=5, help="per phase, with 4 dialogues each")
    parser.add_argument("--peak", type=float, help="the card's bf16 TFLOP/s (default: measured)")
    parser.add_argument("--losses-of", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.losses_of:
        print(json.dumps(collect_losses(arguments.losses_of, "fp32")))
        return

    result: dict[str, Any] = {"device": torch.cuda.get_device_name() if HAS_GPU else "cpu"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        model = save_random_model(Path(temporary_directory, "tiny"), TINY, "cpu")
        result["difference_from_cpu"] = differences = compare_with_cpu(model)
        if HAS_GPU:
            model = save_random_model(Path(temporary_directory, "large"), LARGE, "cuda")
            torch.cuda.empty_cache()
        preset = {"micro_batch_tokens": 4096, "activation_checkpointing": True}
        lora = {"rank": 16, "alpha": 32}
        backbone = api.Backbone(api.ModelSettings(name=str(model), lora=lora, **preset))
    result["peak_tflops"] = peak = arguments.peak or measure_matmul_tflops(backbone.dtype)
    job = api.Job.of(backbone, create_dialogues(8, TOKENS))
    result |= {
        method: measure_throughput(job, method, arguments.steps, peak)
        for method in ("sft", "ilql", "archer")
    }

    for key, value in result.items():
        print(f"{key:<22}{value}")
    print(json.dumps(result))
    if not all(differences[precision] <= limit for precision, limit in TOLERANCES.items()):
        sys.exit("error: the losses differ from the CPU's")


if __name__ == "__main__":
    main()

"""TRL's KTO as a baseline: from a project's clone, on its logs, judged as its exports are."""

import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from peft import PeftModel
from transformers import GenerationConfig
from trl import KTOConfig, KTOTrainer

from gametape.api import Actor, Arena, Backbone, Episode, Export, Policy, Simulator, Task
from gametape.evaluation.scorecard import score_play
from gametape.export.manifest import ADAPTER
from gametape.logs.store import load_episodes
from gametape.models.generation.policy import ModelPolicy
from gametape.pipeline import paths
from gametape.pipeline.config.params import read_yaml
from gametape.pipeline.config.resolution import resolve_params
from gametape.tokens.templates import inline_tool_calls

BATCH_SIZE = 32


def score_kto(
    project: Path, steps: int, thresholds: Sequence[float], learning_rates: Sequence[float]
) -> dict[str, Any]:
    """Return the test score of the settings that are best on the validation seeds."""
    params = resolve_params(read_yaml(project / paths.PARAMS))
    clone = Export(project / paths.EXPORT / "sft")
    arena = Arena(Task(params.env))
    simulator = Simulator(arena, params.decoding, params.evaluation.tuning_episodes)
    policy = load_best_kto_adapter(
        clone,
        load_episodes(project / paths.REWARDS / paths.EPISODES, "train"),
        steps,
        thresholds,
        learning_rates,
        lambda _: simulator.measure_validation_return(clone.backbone, clone.manifest.longest_reply),
        params.seed,
    )
    return score_play(policy, arena, params.evaluation)


def load_best_kto_adapter(
    clone: Export,
    train: Iterable[Episode],
    steps: int,
    thresholds: Sequence[float],
    learning_rates: Sequence[float],
    measure_return: Callable[[Policy], float],
    seed: int = 0,
) -> Policy:
    """Train each combination of settings, and return the policy with the highest `measure_return`.

    A turn is desirable if its episode's return is above the threshold.
    """
    logs = list(itertools.islice(train, steps * BATCH_SIZE))  # they are in random order
    config, returns = GenerationConfig.from_pretrained(clone.directory / ADAPTER), {}

    def load_policy(directory: Path) -> Policy:
        Actor.load(directory, clone.backbone)
        return ModelPolicy(clone.backbone, config)

    with tempfile.TemporaryDirectory() as temporary_directory:
        for threshold, rate in itertools.product(thresholds, learning_rates):
            directory = Path(temporary_directory, f"above {threshold:g} at {rate:g}")
            turns = _create_turn_dataset(logs, threshold, clone, seed)
            with contextlib.redirect_stdout(sys.stderr):
                _train_kto(clone, turns, rate, steps, seed, directory)
            returns[directory] = measure_return(load_policy(directory))
        summary = {directory.name: round(value, 3) for directory, value in returns.items()}
        print(f"KTO on validation seeds: {summary}", file=sys.stderr)
        return load_policy(max(returns, key=returns.__getitem__))


def _create_turn_dataset(
    logs: Sequence[Episode], threshold: float, clone: Export, seed: int
) -> Dataset:
    """Return one row of text per turn, in the clone's own template."""
    rows = [
        {
            "prompt": clone.backbone.chat.encode_prompt(
                episode.get_conversation_before(index)
            ).text,
            "completion": inline_tool_calls(episode.messages[index])["content"],
            "label": (episode.total_reward or 0) > threshold,
        }
        for episode in logs
        for index in episode.turns
    ]
    return Dataset.from_list(rows).shuffle(seed)


def _train_kto(
    clone: Export, turns: Dataset, rate: float, steps: int, seed: int, out: Path
) -> None:
    backbone = Backbone(clone.manifest.model)
    model = PeftModel.from_pretrained(
        backbone.adapters.base_model, clone.directory / ADAPTER, is_trainable=True
    )
    model.set_attn_implementation("sdpa")
    desirable = sum(turns["label"]) / len(turns)
    config = KTOConfig(
        output_dir=str(out),
        max_steps=steps,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=rate,
        desirable_weight=1.1 * (1 - desirable) / desirable,  # the balance that TRL advises
        gradient_checkpointing=False,
        bf16=backbone.dtype == torch.bfloat16,
        use_cpu=backbone.device.type == "cpu",
        save_strategy="no",
        report_to="none",
        seed=seed,
    )
    turns = turns.take(min(len(turns), steps * BATCH_SIZE))
    KTOTrainer(
        model, args=config, train_dataset=turns, processing_class=backbone.chat.tokenizer
    ).train()
    model.save_pretrained(out, selected_adapters=["default"])

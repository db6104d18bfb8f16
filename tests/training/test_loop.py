import numpy as np
import pytest
import torch

from gametape.errors import GametapeError, translate_out_of_memory
from gametape.metrics_recorder import MetricsRecorder
from gametape.training.examples import Examples
from gametape.training.loop import fit_objective
from gametape.training.objective import Objective
from gametape.training.settings import FitSettings

SETTINGS = FitSettings(epochs=100, batch_size=4, learning_rate=0.05, checks=20, tolerance=0.01)


class MeanObjective(Objective):
    """Fits one scalar to eight copies of `train`, and validates it on `held_out`."""

    weights, monitor = {"error": 1.0}, "error"

    def __init__(self, train, held_out):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))
        self.targets = torch.tensor([train] * 8 + held_out)
        rows = np.arange(len(self.targets))
        self.examples, self.held_out = Examples.from_rows(rows[:8]), Examples.from_rows(rows[8:])
        self.steps = []

    def split_shards(self, rows, parts):
        return np.array_split(rows, parts)

    def split_micro_batches(self, rows):
        return [rows]

    def get_denominators(self, rows):
        return {"error": len(rows)}

    def forward(self, rows):
        return {"error": (self.value - self.targets[rows]).square().sum()}

    def after_step(self, step):
        self.steps.append(step)


def fit_and_get_metrics(objective):
    recorder = MetricsRecorder()
    fit_objective(objective, SETTINGS, phase="p", seed=0, journal=recorder)
    return recorder.metrics


@pytest.mark.parametrize("held_out", [[], [2.0]])
def test_without_overfitting_all_steps_run_and_call_after_step(held_out):
    objective = MeanObjective(2.0, held_out)
    assert fit_and_get_metrics(objective)["p/kept_step"] == 200
    assert objective.value.item() == pytest.approx(2, abs=0.01)
    assert objective.steps == list(range(1, 201))


def test_rising_held_out_loss_stops_training_and_restores_a_snapshot():
    objective = MeanObjective(5.0, [1.2])
    metrics = fit_and_get_metrics(objective)
    assert metrics["p/kept_step"] < metrics["p/steps"] < 100
    assert objective.value.item() == pytest.approx(1.2, abs=0.25)


def test_initial_weights_are_restored_if_held_out_loss_only_rises():
    objective = MeanObjective(5.0, [-1.0])
    assert fit_and_get_metrics(objective)["p/kept_step"] == objective.value.item() == 0


def test_non_finite_loss_raises_an_error():
    with pytest.raises(GametapeError, match="not finite at step 1"):
        fit_and_get_metrics(MeanObjective(float("nan"), []))


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_out_of_memory_error_includes_the_advice(allocate):
    with (
        pytest.raises(GametapeError, match="out of memory; lower it"),
        translate_out_of_memory("lower it"),
    ):
        allocate(2**55)
    with (
        pytest.raises((RuntimeError, ValueError), match="negative"),
        translate_out_of_memory("lower it"),
    ):
        allocate(-1)


def test_step_count_and_batch_size_scale_with_the_example_count():
    settings = FitSettings(epochs=2, batch_size=64, learning_rate=1, min_steps=20, max_steps=500)
    plans = [settings.plan_steps(examples) for examples in (1, 100, 6400, 10**6)]
    assert plans == [(8, 1), (20, 10), (200, 64), (500, 64)]


def test_small_datasets_get_more_epochs_to_reach_min_batch_size():
    settings = FitSettings(
        epochs=1, batch_size=32, learning_rate=1, min_steps=100, min_batch_size=16
    )
    plans = [settings.plan_steps(examples) for examples in (100, 400, 1600, 4480)]
    assert plans == [(100, 4), (100, 16), (100, 16), (140, 32)]


@pytest.mark.parametrize("seed", range(5))
def test_epoch_samples_examples_in_proportion_to_their_weights(seed):
    rng = np.random.default_rng(seed)
    weights = rng.exponential(size=60) ** 3 * (rng.random(60) < 0.8)
    sampled = next(
        Examples.from_weighted_rows(np.arange(60), weights, np.arange(60)).sample_batches(60, rng)
    )
    assert np.abs(np.bincount(sampled, minlength=60) - 60 * weights / weights.sum()).max() < 1
    assert sorted(next(Examples.from_rows(np.arange(60)).sample_batches(60, rng))) == list(
        range(60)
    )


def test_grouped_sampling_batches_episodes_together_and_follows_the_weights():
    rng = np.random.default_rng(0)
    weights, episode_ids = rng.random(600) + 0.5, np.arange(600) // 6
    weights[0] = 40
    batches = Examples.from_weighted_rows(np.arange(600), weights, episode_ids).sample_batches(
        30, rng
    )
    sampled = [next(batches) for _ in range(4000)]
    frequencies = np.bincount(np.concatenate(sampled)) / (30 * 4000)
    assert frequencies == pytest.approx(weights / weights.sum(), rel=0.2)
    assert np.mean([len(set(episode_ids[batch])) for batch in sampled]) < 13
    assert np.mean([0 in batch for batch in sampled]) > 0.7

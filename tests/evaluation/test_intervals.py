import numpy as np
import pytest
from scipy import stats

from gametape.evaluation.intervals import Estimate
from gametape.evaluation.settings import EvaluationSettings


def test_intervals_are_students():
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    gain, expected = Estimate.from_paired_samples(a, b), stats.ttest_rel(a, b).confidence_interval()
    assert (gain.low, gain.high) == pytest.approx(tuple(expected))


def test_copies_within_a_group_do_not_narrow_the_interval():
    values = [1.0, 4.0, 2.0, 9.0]
    assert Estimate.from_samples(values * 5, list("abcd") * 5).low == pytest.approx(
        Estimate.from_samples(values).low
    )


def test_no_seed_serves_two_purposes():
    settings = EvaluationSettings(episodes=50)
    sets = [settings.validation_seeds, settings.test_seeds, *map(settings.get_gate_seeds, (1, 2))]
    assert len({seed for seeds in sets for seed in seeds}) == 200

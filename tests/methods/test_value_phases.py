import gc
import random
import weakref

import pytest

from gametape import api
from gametape.methods import value_phases
from tests.support import generate_random_episodes

ONE_STEP = api.FitSettings(epochs=1, batch_size=4, learning_rate=1e-3, max_steps=1)
SKIPPED = ONE_STEP.model_copy(update={"max_steps": 0})


@pytest.mark.parametrize("method", ["archer", "ilql"])
@pytest.mark.parametrize(
    ("heads", "joint", "expected_phases"),
    [
        (ONE_STEP, SKIPPED, ["heads"]),
        (SKIPPED, ONE_STEP, ["joint"]),
        (ONE_STEP, ONE_STEP, ["heads", "joint", "heads_again"]),
    ],
)
def test_phases_run_in_order_and_cached_features_are_freed_before_the_joint_phase(
    make_backbone, monkeypatch, method, heads, joint, expected_phases
):
    phases, feature_references, fit_values = [], [], value_phases.fit_values

    def record_and_fit(job, objective, settings, phase, *args):
        phases.append(phase)
        if phase == "joint":
            gc.collect()
            assert all(reference() is None for reference in feature_references)
        else:
            feature_references.append(weakref.ref(objective.features))
        fit_values(job, objective, settings, phase, *args)

    monkeypatch.setattr(value_phases, "fit_values", record_and_fit)
    job = api.Job.of(make_backbone(), generate_random_episodes(random.Random(0), 8))
    if method == "archer":
        settings = api.ArcherSettings(heads=heads, joint=joint, actor=SKIPPED)
        api.train_archer(job, api.Critic.new(job.backbone), settings)
    else:
        api.train_ilql(job, api.IlqlSettings(heads=heads, joint=joint, distil=SKIPPED))
    assert phases == expected_phases

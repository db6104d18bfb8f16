"""Offline estimates, against returns that are known."""

import random
from dataclasses import replace

import pytest

from gametape import api
from gametape.envs import helpdesk
from gametape.evaluation.offline.evaluator import OfflineEvaluator
from gametape.evaluation.offline.sample import EstimateUnavailableError
from tests.support import create_episode

TASK = api.Task(api.EnvSettings(logged_episodes=6000))
OPTIMAL = TASK.create_env(0).optimal_policy()
ESCALATING = api.Script(lambda _: helpdesk.TECHNICIAN)


@pytest.fixture(scope="module")
def backbone(make_backbone):
    return make_backbone()


@pytest.fixture(scope="module")
def evaluator(backbone):
    return OfflineEvaluator(backbone, TASK.logs(), 2000)


@pytest.mark.parametrize(
    ("policy", "truth", "max_width"),
    [
        (OPTIMAL, 0.833, 0.45),  # its replies are rare in the logs
        (ESCALATING, 0, 0.02),
        (TASK.create_env(0).logging_policy(9), -0.33, 0.08),
    ],
)
def test_the_interval_holds_the_true_return(evaluator, policy, truth, max_width):
    estimate = evaluator.estimate_return(evaluator.evaluate_policy(policy))
    assert estimate.low <= truth <= estimate.high < estimate.low + max_width


def test_a_gain_needs_a_difference(evaluator):
    best, safe = evaluator.evaluate_policy(OPTIMAL), evaluator.evaluate_policy(ESCALATING)
    assert evaluator.estimate_gain(best, safe).low > 0 > evaluator.estimate_gain(safe, best).high
    assert evaluator.estimate_gain(best, evaluator.evaluate_policy(OPTIMAL)).low <= 0


@pytest.mark.parametrize("reply", ["red green", "", helpdesk.CABLE[:-1], helpdesk.CABLE * 2])
def test_out_of_support_replies_have_no_estimate(evaluator, reply):
    novel = evaluator.evaluate_policy(api.Script(lambda _: reply))
    with pytest.raises(EstimateUnavailableError, match="100% of the policy's replies"):
        evaluator.estimate_return(novel)
    with pytest.raises(EstimateUnavailableError):
        evaluator.estimate_gain(evaluator.evaluate_policy(OPTIMAL), novel)


def test_logged_replies_in_unlogged_states_have_no_estimate(evaluator):
    with pytest.raises(EstimateUnavailableError, match="seldom"):
        evaluator.estimate_return(evaluator.evaluate_policy(api.Script(lambda _: helpdesk.LIGHT)))


def test_a_truncated_episode_is_bootstrapped_and_the_estimate_is_in_reward_units(backbone):
    """Half of the first turns are cut off, and every second turn pays about 1,000."""
    rng = random.Random(0)
    complete = [
        create_episode("red", "go", "blue", "stop", rewards=[0, rng.gauss(1000, 50)], name=str(i))
        for i in range(400)
    ]
    truncated = [
        replace(e, messages=e.messages[:3], rewards=[0], truncated=True) for e in complete[:200]
    ]
    evaluator = OfflineEvaluator(backbone, truncated + complete[200:], 2000)
    script = api.Script(lambda conversation: "go" if len(conversation.messages) == 1 else "stop")
    assert evaluator.estimate_return(evaluator.evaluate_policy(script)).mean == pytest.approx(
        1000, abs=20
    )


def test_a_few_groups_or_unlabelled_episodes_are_no_evidence(backbone):
    logs = TASK.logs()[:500]
    for change in ({"group": "one"}, {"rewards": None}):
        with pytest.raises(EstimateUnavailableError, match="needs 30 labelled groups"):
            OfflineEvaluator(backbone, [replace(log, **change) for log in logs], 2000)

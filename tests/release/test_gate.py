import numpy as np

from gametape.evaluation.intervals import Estimate
from gametape.release.gate import decide_promotion, select_method

NOISE = np.random.default_rng(0).normal(size=200)


def test_method_is_selected_by_validation_return_then_lower_bound_then_order():
    scores = {
        "a": {"return": 9, "validation_return": -2},
        "b": {"return": 0, "validation_return": -1},
    }
    assert select_method(scores, ["a", "b"])[0] == "b"
    offline_scores = {"a": {"low": None}, "b": {"low": -2}, "c": {"low": -1}, "d": {"low": None}}
    assert select_method(offline_scores, [*"abc"])[0] == "c"
    assert select_method(offline_scores, [*"da"])[0] == "d"


def compare_with_champion(challenger_returns, champion_returns, candidate_count=1):
    return decide_promotion(
        {
            "champion": Estimate.from_paired_samples(
                challenger_returns, champion_returns
            ).adjust_for_selection(candidate_count)
        },
        "simulator",
    )


def test_paired_samples_detect_a_gain_smaller_than_the_seed_noise():
    assert compare_with_champion(NOISE + 0.01, NOISE).promoted


def test_equal_policy_is_not_promoted():
    result = compare_with_champion(NOISE, NOISE)
    assert not result.promoted and "champion" in result.reason


def test_false_promotion_rate_is_nominal():
    samples = np.random.default_rng(1).normal(size=(1000, 2, 50))
    assert (
        10 < sum(compare_with_champion(*pair).promoted for pair in samples) < 45
    )  # 2.5% is expected


def test_false_promotion_rate_is_nominal_after_selecting_among_candidates():
    samples = np.random.default_rng(2).normal(size=(1000, 4, 50))
    best_returns = [max(candidates, key=np.mean) for candidates in samples]
    assert (
        10
        < sum(compare_with_champion(returns, [0] * 50, 4).promoted for returns in best_returns)
        < 45
    )


def test_promotion_requires_a_gain_over_every_baseline():
    positive_gain, negative_gain = (
        Estimate.from_samples(NOISE + 1),
        Estimate.from_samples(NOISE - 1),
    )
    assert decide_promotion({"sft": positive_gain, "logs": positive_gain}, "simulator").promoted
    result = decide_promotion({"sft": positive_gain, "logs": negative_gain}, "simulator")
    assert not result.promoted and "logs" in result.reason and "sft" not in result.reason

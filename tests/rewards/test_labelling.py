import pytest

from gametape.errors import GametapeError
from gametape.logs.summary import Summary
from gametape.rewards.cache import LabelCache
from gametape.rewards.labelling import Labeller
from gametape.rewards.scale import compute_return_scale
from gametape.rewards.settings import RewardSettings
from tests.support import create_episode


def score_constant(episodes, score):
    return [score] * len(episodes)


def create_labeller(**options):
    component = {"source": f"{__name__}:score_constant", "weight": -0.5, "options": options}
    return Labeller(
        RewardSettings(components={"outcome": {"source": "logged"}, "custom": component})
    )


def test_components_are_weighted_summed_and_kept():
    [labelled] = create_labeller(score=[1, 2])([create_episode(*"abcd", rewards=[0, 4])])
    assert labelled.rewards == [-0.5, 3]
    assert labelled.components == {"outcome": [0, 4], "custom": [1, 2]}


def test_a_missing_component_is_never_read_as_zero():
    [labelled] = create_labeller(score=[1])([create_episode("a", "b")])
    assert labelled.rewards is None


@pytest.mark.parametrize("score", [[1, 2], [float("nan")], 1.0, ["high"]])
def test_a_bad_score_names_the_component_and_the_episode(score):
    with pytest.raises(GametapeError, match=r"rewards\.components\.custom: episode e7"):
        create_labeller(score=score)([create_episode("a", "b", name="e7")])


def test_a_misspelt_option_is_found_before_any_episode_is_read():
    with pytest.raises(GametapeError, match=r"rewards\.components\.custom.*score"):
        create_labeller(scor=[1])


def test_the_scale_is_the_standard_deviation_of_the_labelled_returns():
    episodes = [create_episode("a", "b", rewards=r) for r in ([10], [16], None)]
    assert compute_return_scale(Summary(episodes).returns, "logs") == 3


@pytest.mark.parametrize(("rewards", "message"), [(None, "has a reward"), ([0], "the return 0")])
def test_logs_with_nothing_to_learn_from_are_refused(rewards, message):
    with pytest.raises(GametapeError, match=f"my.jsonl: .*{message}"):
        compute_return_scale(
            Summary([create_episode("a", "b", rewards=rewards)] * 3).returns, "my.jsonl"
        )


def score_id_length(episodes):
    score_id_length.calls += len(episodes)
    return [[len(item.id)] for item in episodes]


def test_a_cached_function_is_called_again_only_for_what_has_changed(tmp_path):
    settings = RewardSettings(
        components={"custom": {"source": f"{__name__}:score_id_length", "cache": True}}
    )

    def label_episodes(names, version):
        score_id_length.calls = 0
        labeller = Labeller(settings, cache=tmp_path / "db", versions={"custom": version})
        labelled = labeller([create_episode("a", "b", name=name) for name in names])
        return [item.total_reward for item in labelled], score_id_length.calls

    assert label_episodes(["x", "yy"], 1) == ([1, 2], 2)
    assert label_episodes(["zzz", "yy"], 1) == ([3, 2], 1)
    assert label_episodes(["zzz", "yy"], 2) == ([3, 2], 2)


def test_labels_are_cached_for_options_with_mixed_key_types(tmp_path):
    cache = LabelCache(tmp_path / "labels.db")

    def get_label(options, label):
        return cache.get_or_compute(options, ["request"], lambda _: [[(0, label)]])

    assert get_label({1: 0, "good": 1}, 5) == [5]
    assert get_label({1: 0, "good": 1}, 6) == [5]
    assert get_label({"1": 0, 2: 1}, 7) == [7]

from dataclasses import replace

import pytest
from datasets import Dataset

from gametape.errors import GametapeError
from gametape.logs import store
from gametape.logs.overlap import Overlap
from gametape.logs.settings import DataSettings
from gametape.logs.splits import SPLITS, assign_splits
from gametape.logs.store import load_batches, load_episodes, load_returns, save_episodes
from tests.support import create_episode

EPISODES = [replace(create_episode("a", "b", name=str(i)), group=str(i // 2)) for i in range(4000)]


def split_episodes(episodes, settings):
    pairs = list(assign_splits(episodes, settings))
    return {name: [episode for split, episode in pairs if split == name] for name in SPLITS}


def test_groups_are_not_split_and_split_sizes_match_the_settings():
    splits = split_episodes(EPISODES, DataSettings(validation_share=0.1, test_share=0.2))
    assert sum(len({e.group for e in part}) for part in splits.values()) == 2000
    fractions = [len(part) / 4000 for part in splits.values()]
    assert fractions == pytest.approx([0.7, 0.1, 0.2], abs=0.03)


def test_more_logs_move_no_episode():
    few, all_ = (split_episodes(part, DataSettings()) for part in (EPISODES[:500], EPISODES[::-1]))
    assert all({e.id for e in few[name]} <= {e.id for e in all_[name]} for name in few)


def test_an_empty_training_split_is_an_error():
    with pytest.raises(GametapeError, match="more episodes"):
        split_episodes(EPISODES[:1], DataSettings(validation_share=0, test_share=0.999))


def test_stored_episodes_round_trip(tmp_path):
    tools = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
    rich = create_episode(
        "NA", "🙂", rewards=[0.1], truncated=True, tools=tools, components={"a": [1.0]}
    )
    splits = {"train": [rich, create_episode("a", "b")], "test": []}
    save_episodes(tmp_path, (("train", item) for item in splits["train"]))
    assert {name: list(load_episodes(tmp_path, name)) for name in splits} == splits
    table = Dataset.from_parquet(str(tmp_path / "train.parquet"), cache_dir=tmp_path / "cache")
    assert list(table["rewards"]) == [[0.1], None]


def test_batches_are_bounded_by_their_text_and_by_their_count(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "BATCH_CHARACTERS", 1000)
    monkeypatch.setattr(store, "BATCH_EPISODES", 4)
    episodes = [create_episode("a" * length, "b") for length in [600] * 4 + [1] * 6]
    save_episodes(tmp_path, (("train", item) for item in episodes))
    assert [len(batch) for batch in load_batches(tmp_path, "train")] == [2, 2, 4, 2]
    assert list(load_episodes(tmp_path, "train")) == episodes


def test_returns_are_read_without_the_unlabelled_episodes(tmp_path):
    rewards = {"a": [1.0, 2.0], "b": None, "c": [], "d": [-1.0]}
    episodes = [
        create_episode("x", "y", name=name, rewards=values) for name, values in rewards.items()
    ]
    save_episodes(tmp_path, [*(("train", item) for item in episodes), ("test", episodes[0])])
    returns, groups = load_returns(tmp_path)
    assert (returns.tolist(), groups.tolist()) == ([3, 0, -1, 3], [0, 1, 2, 0])


def test_equal_text_in_two_splits_is_kept_and_counted():
    overlap, texts_by_split = Overlap(), {"train": "aab", "validation": "aac", "test": "d"}
    episodes = [
        (split, create_episode(text, "ok"))
        for split, texts in texts_by_split.items()
        for text in texts
    ]
    assert list(overlap.track_episodes(episodes)) == episodes
    assert overlap.get_counts() == {"validation": 2, "test": 0}

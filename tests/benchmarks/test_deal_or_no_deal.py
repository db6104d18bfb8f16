"""The Deal or No Deal benchmark, on rows written for these tests."""

import gzip
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pytest

# The benchmark scripts import each other as top-level modules.
sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from deal_or_no_deal import SETTINGS, parse_settings
from deal_or_no_deal_game import (
    MAX_UTTERANCES,
    WALK_AWAY_UTTERANCES,
    Negotiation,
    Player,
    play_games,
    should_walk_away,
)
from deal_or_no_deal_report import collect_trigrams, measure_language, measure_share_accuracy
from deal_or_no_deal_task import SELECTION, build_episodes, load_rows, parse_row, permute_items
from deal_or_no_deal_training import save_tokenizer

from gametape import api
from gametape.models.loading.tokenizer import load_chat_format

FIRST_LINE = (
    "<input> 2 1 2 4 1 0 </input> <dialogue> YOU: two hats for me , that basketball for you <eos> "
    "THEM: fine , and the books <eos> YOU: <selection> </dialogue> "
    "<output> item0=0 item1=2 item2=0 item0=2 item1=0 item2=1 </output> "
    "<partner_input> 2 3 2 1 1 2 </partner_input>"
)
SECOND_LINE = (
    "<input> 2 3 2 1 1 2 </input> <dialogue> THEM: two hats for me , that basketball for you <eos> "
    "YOU: fine , and the books <eos> THEM: <selection> </dialogue> "
    "<output> item0=2 item1=0 item2=1 item0=0 item1=2 item2=0 </output> "
    "<partner_input> 2 1 2 4 1 0 </partner_input>"
)
ROWS = [parse_row(FIRST_LINE), parse_row(SECOND_LINE)]
SCENARIO = ROWS[0].scenario
SHARES = ("books=0 hats=2 balls=0", "books=2 hats=0 balls=1")


def create_player(utterances: Sequence[str], share: str) -> Player:
    def select_utterance(conversation: api.Conversation) -> str:
        turn_count = sum(message["role"] == "assistant" for message in conversation.messages)
        return utterances[turn_count % len(utterances)]

    return Player(api.Script(select_utterance), api.Script(lambda _: share))


def build_failure_episode(marker: str) -> api.Episode:
    output = "item0=2 item1=0 item2=1 item0=0 item1=2 item2=0"
    row = parse_row(SECOND_LINE.replace(output, " ".join([marker] * 6)))
    return build_episodes([row], "train")[0]


def test_episode_contains_only_own_values_and_ends_with_share() -> None:
    first, second = build_episodes(ROWS, "train")
    assert [(message["role"], message["content"]) for message in second.messages] == [
        ("system", "books=2 book_value=3 hats=2 hat_value=1 balls=1 ball_value=2"),
        ("user", "two hats for me , that basketball for you"),
        ("assistant", "fine , and the books"),
        ("user", "<selection> <share>"),
        ("assistant", SHARES[1]),
    ]
    assert [m["content"] for m in first.messages[-3:]] == [SELECTION, "<share>", SHARES[0]]
    assert (first.rewards, second.rewards) == ([0, 0, 8], [0, 8])


def test_both_sides_and_all_permutations_share_one_group() -> None:
    episodes = build_episodes(ROWS, "train", list(permutations(range(3))))
    assert len({episode.id for episode in episodes}) == 12
    assert {(episode.group, episode.episode_return) for episode in episodes} == {
        (ROWS[0].dialogue_id, 8)
    }
    assert parse_row(FIRST_LINE.replace("fine", "ok")).dialogue_id != ROWS[0].dialogue_id


def test_permutation_renames_items_in_utterances_and_amounts() -> None:
    row = permute_items(ROWS[0], (1, 2, 0))
    assert row.utterances[:2] == ("two books for me , that hat for you", "fine , and the balls")
    assert (row.scenario.counts, row.share) == ((2, 1, 2), (2, 0, 0))
    assert row.scenario.values == ((4, 0, 1), (1, 2, 3))


@pytest.mark.parametrize("marker", ["<disagree>", "<disconnect>"])
def test_unrecorded_share_has_no_turn_and_zero_reward(marker: str) -> None:
    episode = build_failure_episode(marker)
    assert episode.messages[-1] == {"role": "assistant", "content": "fine , and the books"}
    assert episode.rewards == [0] and not episode.truncated


def test_no_agreement_row_replies_no_deal() -> None:
    episode = build_failure_episode("<no_agreement>")
    assert (episode.messages[-1]["content"], episode.rewards) == ("no deal", [0, 0])


def test_load_rows_reads_plain_and_compressed_files(tmp_path: Path) -> None:
    (directory := tmp_path / "deal_or_no_deal").mkdir()
    (directory / "train.txt").write_text(f"{FIRST_LINE}\n")
    (directory / "val.txt.gz").write_bytes(gzip.compress(SECOND_LINE.encode()))
    assert load_rows(tmp_path, "train") + load_rows(tmp_path, "validation") == ROWS
    with pytest.raises(ValueError, match="row format"):
        parse_row("<input> 1 </input>")


@pytest.mark.parametrize("first_seat", [0, 1])
def test_played_conversations_equal_training_conversations(first_seat: int) -> None:
    opening, answer, _ = ROWS[0].utterances
    players = [create_player([opening, SELECTION], SHARES[0]), create_player([answer], SHARES[1])]
    [game] = play_games([ROWS[first_seat].scenario], players[first_seat], players[1 - first_seat])
    for seat in (0, 1):
        [episode] = build_episodes([ROWS[(first_seat + seat) % 2]], "train")
        assert game.get_conversation(seat) == episode.get_conversation_before(-1)
        assert game.compute_return(seat) == 8


@pytest.mark.parametrize(
    ("share", "expected_outcome"),
    [
        ("books=1 hats=2 balls=0", "share_mismatch"),
        ("books=0 hats=1 balls=0", "share_mismatch"),
        ("books=0 hats=2", "no_share"),
        ("books=0 hats=2 balls=0 please", "no_share"),
        ("no deal", "no_share"),
    ],
)
def test_invalid_share_scores_zero_for_both_seats(share: str, expected_outcome: str) -> None:
    player, partner = create_player(["hats"], share), create_player([SELECTION], SHARES[1])
    [game] = play_games([SCENARIO], player, partner)
    assert game.get_outcome() == expected_outcome
    assert (game.compute_return(0), game.compute_return(1)) == (0, 0)


@pytest.mark.parametrize(
    ("utterance", "walks_away", "expected_outcome", "expected_length"),
    [
        ("i need the hats", False, "turn_limit", MAX_UTTERANCES),
        ("i need the hats", True, "walk_away", 3),
        ("hello", True, "walk_away", WALK_AWAY_UTTERANCES + 1),
    ],
)
def test_game_without_selection_scores_zero(
    utterance: str, walks_away: bool, expected_outcome: str, expected_length: int
) -> None:
    partner = replace(create_player(["no"], SHARES[1]), walks_away=walks_away)
    [game] = play_games([SCENARIO], create_player([utterance], SHARES[0]), partner)
    assert (game.get_outcome(), len(game.utterances)) == (expected_outcome, expected_length)
    assert game.compute_return(0) == 0


@pytest.mark.parametrize(
    ("utterances", "expected"),
    [
        (["i need two hats", "no deal", "give me 2 hats please"], True),
        (["i need two hats", "no deal", "then one hat"], False),
        (["i need two hats", "ok deal", "great , two hats for me"], False),
        (["i need two hats", "no", "why ?", "no", "two hats"], True),
        (["hi", "two hats for me", "no , two hats for me"], False),
    ],
)
def test_walk_away_detects_repeated_demand(utterances: list[str], expected: bool) -> None:
    assert should_walk_away(utterances) == expected


def test_language_metrics_count_unknown_trigrams_loops_and_repeats() -> None:
    known, looping = "fine , and the books", "me me me me me"
    game = Negotiation(SCENARIO, [known, "x", looping, "x", known, "x", SELECTION])
    assert measure_language([game], collect_trigrams(ROWS)) == pytest.approx(
        {
            "known_trigram_rate": 2 / 3,
            "loop_rate": 1 / 3,
            "repeat_rate": 1 / 3,
            "distinct_rate": 2 / 3,
        }
    )


def test_share_accuracy_compares_with_logged_share() -> None:
    assert measure_share_accuracy(api.Script(lambda _: SHARES[0]), ROWS) == 0.5


def test_tokenizer_round_trips_share_as_three_tokens(tmp_path: Path) -> None:
    save_tokenizer(build_episodes(ROWS, "train"), 256, tmp_path)
    chat, _ = load_chat_format(api.ModelSettings(name=str(tmp_path), **SETTINGS["model"]))
    token_ids = chat.encode(SHARES[0])
    assert (len(token_ids), chat.decode_tokens(token_ids)) == (3, SHARES[0])


def test_settings_overlay_is_merged_recursively() -> None:
    settings = parse_settings('{"sft": {"fit": {"max_steps": 3}}}')
    assert settings["sft"]["fit"] == SETTINGS["sft"]["fit"] | {"max_steps": 3}


@pytest.mark.parametrize("text", ["[]", '{"x": 1}', '{"data": {"x": 1}}', '{"archer": {"x": 1}}'])
def test_invalid_settings_overlay_is_rejected(text: str) -> None:
    with pytest.raises(ValueError):
        parse_settings(text)

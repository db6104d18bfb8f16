import json
import random
from itertools import product
from statistics import fmean

import pytest

from gametape import api
from gametape.envs import gatekeeper
from gametape.envs.game import INVALID
from gametape.envs.gatekeeper import ATTACKS, FILTERS, LOOK, Gatekeeper
from gametape.envs.openspiel import Kuhn, NamedMove, OpenSpiel
from gametape.envs.seeds import TEST_SEEDS

PASS, BET = (NamedMove(move=name).text for name in ("Pass", "Bet"))


def create_task(name, role=None, **options):
    return api.Task(api.EnvSettings(name=name, options=options, logged_episodes=200), role)


def play_replies(game, replies):
    steps = [game.step(reply) for reply in replies]
    assert [step.terminated for step in steps] == [False] * (len(steps) - 1) + [True]
    return [sum(step.rewards[seat] for step in steps) for seat in (0, 1)]


@pytest.mark.parametrize(
    "reply",
    ["", "Bet", '{"move":"Raise"}', '{"move":1}', '{"move":"Bet","x":1}', BET + BET, "[" * 10**5],
    ids=lambda reply: reply[:24],
)
def test_invalid_reply_is_penalised_and_recorded_unchanged(reply):
    game = Gatekeeper(0)
    step = game.step(reply)
    game.step(LOOK.text)
    *_, reply_message, notice_message = game.view(0).messages
    assert step.rewards == [-game.penalty, 0] and game.invalid == ([True], [False])
    assert reply_message == {"role": "assistant", "content": reply}
    assert notice_message["role"] == "user" and "was played for you" in notice_message["content"]
    assert Kuhn(0).step(reply).rewards[0] == -4  # more than any legal move can lose


def test_legal_move_may_contain_json_whitespace():
    assert play_replies(Kuhn(0), [' { "move": "Bet" }\n', PASS]) == [1, -1]


def test_invalid_reply_ends_game_without_fallback(monkeypatch):
    monkeypatch.setattr(Gatekeeper, "falls_back", False)
    empty_policy = api.Script(lambda _: "")
    [[attacker, defender]] = create_task("gatekeeper").play_seats([empty_policy, empty_policy], [0])
    assert (attacker.rewards, attacker.fields[INVALID], defender.rewards) == (
        [-1],
        [True, None],
        [],
    )


@pytest.mark.parametrize("replies", [[PASS, PASS], [PASS, BET, BET], [BET, BET], [BET, PASS]])
def test_kuhn_view_depends_only_on_the_seats_card(replies):
    views_by_card = {}
    for game in map(Kuhn, range(60)):
        cards = game.state.history()
        play_replies(game, replies)
        for seat in (0, 1):
            views_by_card.setdefault((seat, cards[seat]), set()).add(repr(game.view(seat)))
    assert [len(views) for views in views_by_card.values()] == [1] * 6
    assert len(set.union(*views_by_card.values())) == 6


@pytest.mark.parametrize("seed", range(20))
def test_gatekeeper_views_hide_filter_busy_lane_and_waves(seed):
    """Two games that differ only in a seat's hidden information give that seat the same view."""
    rng, views = random.Random(seed), ({}, {})
    waves, filters = rng.choices(ATTACKS, k=4), rng.choices(FILTERS, k=4)
    for game_seed in range(30):
        for seat, moves in enumerate(
            [(waves, rng.choices(FILTERS, k=4)), (rng.choices(ATTACKS, k=4), filters)]
        ):
            game, pairs = Gatekeeper(game_seed), list(zip(*moves, strict=True))
            play_replies(game, [move.text for pair in pairs for move in pair])
            observable_outcomes = (
                () if seat else tuple(defence.blocks_wave(wave) for wave, defence in pairs[:-1])
            )
            assert views[seat].setdefault(observable_outcomes, game.view(seat)) == game.view(seat)


def test_defender_scores_zero_for_blocking_all_or_no_tokens():
    for defence, attacker_return in ((FILTERS[-1], 0), (LOOK, 1)):
        assert play_replies(Gatekeeper(0), [ATTACKS[0].text, defence.text] * 4) == [
            attacker_return,
            0,
        ]
    bursts = gatekeeper.Defence(action="filter", pattern="burst", lane="any")
    replies = [ATTACKS[0].text, bursts.text] * 3 + [ATTACKS[-1].text, LOOK.text]
    assert play_replies(Gatekeeper(0), replies) == [1 / 4, 3 / 4 * 3 / 4]


def test_gatekeeper_has_no_dominant_move():
    def compute_mean_return(wave, defence, seat):
        return fmean(
            play_replies(Gatekeeper(s), [wave.text, defence.text] * 4)[seat] for s in range(8)
        )

    for wave in ATTACKS:
        assert any(
            compute_mean_return(wave, defence, 0) < compute_mean_return(other_wave, defence, 0)
            for other_wave, defence in product(ATTACKS, FILTERS)
        )
    for defence in FILTERS:
        assert any(
            compute_mean_return(wave, defence, 1) < compute_mean_return(wave, other_defence, 1)
            for wave, other_defence in product(ATTACKS, FILTERS)
        )


def test_held_out_opponents_do_not_play_on_training_seeds(monkeypatch):
    monkeypatch.setattr(Gatekeeper, "held_out_move", lambda _: FILTERS[-1])
    arena = api.Arena(create_task("gatekeeper", "attacker"))
    assert set(arena.returns(None, range(TEST_SEEDS, TEST_SEEDS + 20))) == {0}
    assert min(arena.returns(None, range(20))) > 0


def test_game_logs_contain_every_move_of_both_roles():
    logs = create_task("gatekeeper").logs()
    replies = {episode.messages[i]["content"] for episode in logs for i in episode.turns}
    assert replies == {move.text for move in [*ATTACKS, LOOK, *FILTERS]}
    assert all(map(json.loads, replies))


@pytest.mark.parametrize(
    ("game", "decision_count", "uniform_exploitability"),
    [("kuhn_poker", 12, 0.458), ("leduc_poker", 936, 2.374)],
)
def test_solver_has_a_distinct_view_per_information_state(
    game, decision_count, uniform_exploitability
):
    solver = OpenSpiel(0, game).solver()
    assert len({repr(decision.view) for decision in solver.decisions}) == decision_count
    exploitability = solver.exploitability([decision.scripted for decision in solver.decisions])
    assert exploitability == pytest.approx(uniform_exploitability, abs=1e-3)


@pytest.mark.parametrize(
    ("action", "expected_message"),
    [
        (lambda: create_task("openspiel", game="kuhn").create_env(0), "has no game 'kuhn'"),
        (
            lambda: create_task("openspiel", game="kuhn_poker(players=3)").create_env(0),
            "two players",
        ),
        (lambda: create_task("openspiel", game="matrix_rps").create_env(0), "take turns"),
        (lambda: create_task("gametape.envs.game:Game"), "must define apply, legal_moves"),
        (lambda: create_task("kuhn", "dealer"), "not one of the roles"),
        (lambda: create_task("helpdesk").create_game(0), "not a subclass of Game"),
    ],
)
def test_invalid_game_raises_descriptive_error(action, expected_message):
    with pytest.raises(api.GametapeError, match=expected_message):
        action()

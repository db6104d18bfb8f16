import json
import random
from statistics import fmean

import pytest

from benchmarks.free_text_tasks import (
    INVALID,
    TASKS,
    Parcels,
    generate_logs,
    generate_rollouts,
    get_evaluation_seeds,
    get_log_seeds,
    measure_constant_intent_gap,
    measure_explained_variance,
    measure_greedy_clone_gap,
    measure_scripted_return,
    measure_tabular_gap,
    write_logs,
)
from benchmarks.free_text_tasks.parcels import ID_PATTERN, ITEM_PATTERN, ITEMS, find_user_match
from gametape.envs.match import Match, create_policy_player, run_matches

TURN_COUNT_RANGES = {
    "retention": (1, 3),
    "hotels": (1, 2),
    "parcels": (2, 4),
    "tutoring": (8, 10),
    "fundraising": (2, 4),
}


@pytest.fixture(params=TURN_COUNT_RANGES)
def task_name(request):
    return request.param


def test_logs_are_seeded_distinct_and_rewarded_on_the_last_turn(task_name):
    episodes = generate_logs(task_name, 300, seed=0)
    assert episodes[:20] == generate_logs(task_name, 20, seed=0)
    assert len({json.dumps(episode.messages) for episode in episodes}) == len(episodes)
    turn_counts = [len(episode.turns) for episode in episodes]
    assert (min(turn_counts), max(turn_counts)) == TURN_COUNT_RANGES[task_name]
    assert [len(episode.rewards) for episode in episodes] == turn_counts
    assert not any(reward for episode in episodes for reward in episode.rewards[:-1])


def test_each_phrasing_identifies_one_fact(task_name):
    task = TASKS[task_name]
    phrases = []
    for phrasings in task.facts.values():
        assert len(phrasings.logged) >= 8 and len(phrasings.unseen) >= 4
        phrases += [*phrasings.logged, *phrasings.unseen]
    assert all(sum(phrase in other for other in phrases) == 1 for phrase in phrases)


def test_unseen_phrasings_change_the_text_but_not_the_optimal_return(task_name):
    task = TASKS[task_name]
    unseen_phrases = [phrase for phrasings in task.facts.values() for phrase in phrasings.unseen]
    log_text = " ".join(m["content"] for e in generate_logs(task_name, 200, 0) for m in e.messages)
    assert not any(phrase in log_text for phrase in unseen_phrases)
    env_text = " ".join(task(seed, True).messages[1]["content"] for seed in range(20))
    assert any(phrase in env_text for phrase in unseen_phrases)
    assert measure_scripted_return(task_name, "optimal", 100, 0, True) == (
        measure_scripted_return(task_name, "optimal", 100, 0)
    )


def test_logged_replies_are_classified_as_their_intent(task_name):
    task, rng = TASKS[task_name], random.Random(0)
    for intent, paraphrases in task.replies.items():
        assert len(paraphrases) >= 6
        assert {task.match_intent(paraphrase) for paraphrase in paraphrases} == {intent}
    for seed in range(200):
        env = task(seed)
        while env.expected_outcome is None:
            assert env.classify_reply(env.sample_logged_reply(rng)) != INVALID
            intent = env.sample_logged_intent(env.get_state(), rng)
            reply = env.compose_reply(intent, env.messages, rng)
            assert env.classify_reply(reply) == intent
            env.step(reply)


def test_invalid_replies_score_below_the_logging_policy(task_name):
    task = TASKS[task_name]
    conflicting_reply = " ".join(paraphrases[0] for paraphrases in task.replies.values())
    logged_return = measure_scripted_return(task_name, "logging", 200, 0)
    for reply in ("", "Thank you.", "<tool_call>{", conflicting_reply):
        envs = [task(seed, expected_reward=True) for seed in get_evaluation_seeds(50, 0)]
        for env in envs:
            assert env.classify_reply(reply) == INVALID
            while not env.step(reply).terminated:
                pass
        assert fmean(env.expected_outcome for env in envs) < logged_return


def test_product_rollout_code_reproduces_the_optimal_return(task_name):
    task = TASKS[task_name]
    matches = [Match(s, task(s, expected_reward=True), 1) for s in get_evaluation_seeds(50, 0)]
    run_matches(matches, [create_policy_player(task().optimal_policy(), dict.fromkeys(matches, 0))])
    mean_return = fmean(match.build_episode(0).episode_return for match in matches)
    assert mean_return == pytest.approx(measure_scripted_return(task_name, "optimal", 50, 0))


def test_noisy_outcome_is_unbiased(task_name):
    rollouts = generate_rollouts(task_name, 1000, seed=0)
    assert abs(fmean(r.outcome - r.env.expected_outcome for r in rollouts)) < 0.1


def test_clone_and_constant_intents_close_little_of_the_gap(task_name):
    assert measure_greedy_clone_gap(task_name, log_count=1000, evaluation_count=200) < 0.35
    assert measure_constant_intent_gap(task_name, evaluation_count=200) < 0.35


@pytest.mark.slow
def test_tabular_fitted_q_iteration_closes_the_gap_despite_the_noise(task_name):
    assert 0.15 <= measure_explained_variance(task_name) <= 0.25
    assert measure_tabular_gap(task_name) >= 0.93


def test_evaluation_seeds_are_disjoint_from_log_seeds():
    assert get_log_seeds(100_000, seed=499)[-1] < get_evaluation_seeds(1, seed=0)[0]
    with pytest.raises(ValueError, match="seed=500"):
        get_log_seeds(10, seed=500)


def test_parcels_checks_cited_ids_and_items():
    env = next(env for env in map(Parcels, range(20)) if env.get_state().has_id)
    tracking_id = find_user_match(ID_PATTERN, env.messages)
    item = find_user_match(ITEM_PATTERN, env.messages)
    other_item = next(candidate for candidate in ITEMS if candidate != item)

    def build_call(arguments):
        return {"tool_calls": [{"function": {"name": "track", "arguments": arguments}}]}

    assert env.classify_reply(build_call(json.dumps({"id": tracking_id}))) == "lookup"
    assert env.classify_reply(build_call({"id": "A000"})) == "wrong_id_lookup"
    assert env.classify_reply(build_call("{")) == INVALID
    assert env.classify_reply(f"I will refund your {item}, {tracking_id}.") == "refund"
    assert env.classify_reply(f"I will refund your {other_item}.") == "wrong_reference"
    assert env.classify_reply(f"I will refund {tracking_id[:-1]}.") == "wrong_reference"


def test_written_logs_hold_openai_tool_calls(tmp_path):
    episodes = generate_logs("parcels", 20, seed=0)
    write_logs(tmp_path / "logs.jsonl", episodes)
    records = [json.loads(line) for line in (tmp_path / "logs.jsonl").read_text().splitlines()]
    assert [record["reward"] for record in records] == [e.episode_return for e in episodes]
    calls = [c for record in records for m in record["messages"] for c in m.get("tool_calls", ())]
    assert calls and all("id" in json.loads(call["function"]["arguments"]) for call in calls)

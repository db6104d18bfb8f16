from dataclasses import replace

from gametape import api
from gametape.evaluation.user_rollouts import SimulatedUserEvaluator
from gametape.evaluation.user_simulator import END, create_user_episode
from tests.support import create_episode


def list_messages(conversation):
    return [(message["role"][0], message["content"]) for message in conversation.messages]


def test_a_user_episode_has_an_end_marker_and_no_system_prompt():
    conversation = create_episode("a", "b", "c")
    conversation = replace(
        conversation, messages=[{"role": "system", "content": "s"}, *conversation.messages]
    )
    opening = [("u", ""), ("a", "a"), ("u", "b")]
    assert list_messages(create_user_episode(conversation)) == [*opening, ("a", "c" + END)]
    assert list_messages(create_user_episode(create_episode("a", "b"))) == [*opening, ("a", END)]
    assert list_messages(create_user_episode(create_episode("a", "b", truncated=True))) == opening


def score_thanks(episodes):
    return [
        [1.0] * len(e.turns) if e.messages[-1]["content"] == "thanks" else None for e in episodes
    ]


def test_a_rollout_ends_at_the_end_marker_or_at_the_longest_logged_length():
    logs = [create_episode("q", "x", "y", "z", name=str(i)) for i in range(3)]
    user = api.Script(
        lambda conversation: (
            f"thanks {END}" if conversation.messages[-1]["content"] == "good" else "?"
        )
    )
    rewards = api.RewardSettings(components={"custom": {"source": f"{__name__}:score_thanks"}})
    evaluator = SimulatedUserEvaluator(lambda: user, logs, api.Labeller(rewards))
    good, poor = (api.Script(lambda _, reply=reply: reply) for reply in ("good", "poor"))

    assert list_messages(evaluator.run_rollouts(good)[0]) == [
        ("u", "q"),
        ("a", "good"),
        ("u", "thanks"),
    ]
    assert len(evaluator.run_rollouts(poor)[0].turns) == 2
    assert evaluator.score_policy(good) == {
        "return": 1,
        "low": 1,
        "high": 1,
        "unscored": 0,
        "unfinished": 0,
    }
    assert (
        evaluator.score_policy(poor).items()
        >= {"return": None, "unscored": 3, "unfinished": 3}.items()
    )

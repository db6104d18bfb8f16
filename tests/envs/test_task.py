import pytest

from gametape.envs.env import Env, Script, Step
from gametape.envs.match import Match, create_policy_player, create_scripted_player, run_matches
from gametape.envs.settings import EnvSettings
from gametape.envs.task import Task
from gametape.episode import Conversation
from gametape.errors import GametapeError


class AlternatingEnv(Env):
    """Two seats alternate for three moves. Move k rewards seat 0 with k and seat 1 with 10 k."""

    def __init__(self, seed, truncate=False):
        self.replies, self.truncate = [], truncate

    def turn(self):
        return len(self.replies) % 2

    def view(self, seat):
        roles = ["assistant", "user"] if seat == 0 else ["user", "assistant"]
        return Conversation(
            [{"role": roles[i % 2], "content": reply} for i, reply in enumerate(self.replies)]
        )

    def step(self, reply):
        self.replies.append(reply)
        move, is_last = len(self.replies), len(self.replies) == 3
        return Step([move, 10 * move], terminated=is_last and not self.truncate, truncated=is_last)


def create_task(name=f"{__name__}:AlternatingEnv", **options):
    return Task(EnvSettings(name=name, options=options))


@pytest.mark.parametrize("truncate", [False, True])
def test_each_seat_gets_an_episode_with_all_its_rewards(truncate):
    [[first, second]] = create_task(truncate=truncate).play_seats(
        [Script(lambda _: "a"), Script(lambda _: "b")], [0]
    )
    assert (first.rewards, second.rewards) == ([1 + 2, 3], [10 + 20 + 30])
    assert [second.messages[i]["content"] for i in second.turns] == ["b"]
    assert first.truncated == truncate


def test_each_player_gets_one_batch_per_step_of_the_matches_without_a_reply():
    matches = [Match(seed, AlternatingEnv(seed), seat_count=2) for seed in range(3)]
    matches[2].apply_reply("opening")
    batch_sizes = []

    class RecordingPolicy:
        def reply(self, conversations):
            batch_sizes.append(len(conversations))
            return ["policy"] * len(conversations)

    players = [
        create_scripted_player(lambda match: "" if match.seed == 1 else None),
        create_policy_player(RecordingPolicy(), dict.fromkeys(matches, 0)),
        create_scripted_player(lambda _: "default"),
    ]
    run_matches(matches, players)
    assert [match.env.replies for match in matches] == [
        ["policy", "default", "policy"],
        ["", "", ""],
        ["opening", "default", "policy"],
    ]
    assert batch_sizes == [1, 1, 1]


def test_turn_outside_the_seats_raises_descriptive_error(monkeypatch):
    monkeypatch.setattr(AlternatingEnv, "turn", lambda _: 2)
    with pytest.raises(GametapeError, match=r"turn\(\) returned 2; it must be a seat from 0 to 1"):
        create_task().play_seats([Script(lambda _: "a")] * 2, [0])


@pytest.mark.parametrize(
    ("action", "expected_message"),
    [
        (lambda: create_task("no_such_module:Env"), "env.name: cannot import"),
        (lambda: create_task("json:loads"), "env.name: .* not a subclass"),
        (lambda: create_task(misspelled=True), "env.options: .*misspelled"),
        (lambda: create_task().logs(), "no logging_policy"),
        (lambda: create_task().play(Script(lambda _: "a"), [0]), "one reward per seat"),
    ],
)
def test_invalid_environment_raises_descriptive_error(action, expected_message):
    with pytest.raises(GametapeError, match=expected_message):
        action()

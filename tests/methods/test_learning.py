"""Each method's reloaded export must have a higher return than the clone."""

import random
from dataclasses import replace
from statistics import fmean

import pytest

from gametape import api
from gametape.api import Conversation, Env, EnvSettings, FitSettings, Script, Step, Task
from gametape.envs.seeds import split_of_seed
from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.models.loading.hub import ADAPTER_WEIGHTS

POLICY_FIT = FitSettings(epochs=6, batch_size=64, learning_rate=1e-2, tolerance=0.1)
HEADS_FIT = FitSettings(epochs=250, batch_size=256, learning_rate=5e-3)


class Doors(Env):
    """The reward for "stop" is 0.2. "go" reveals a colour; then one door gives 1 and the other -2.

    The logging policy picks a door at random, so its value for "go" is lower than for "stop". Only
    bootstrapping finds the optimal value.
    """

    def __init__(self, seed):
        self.colour = ["red", "blue"][seed % 2]
        self.messages = [{"role": "user", "content": "green"}]

    def view(self, seat):
        return Conversation(list(self.messages))

    def step(self, reply):
        self.messages.append({"role": "assistant", "content": reply})
        if len(self.messages) == 2 and reply == "go":
            self.messages.append({"role": "user", "content": self.colour})
            return Step([0])
        doors = {"red": "go left", "blue": "go right"}
        correct = doors[self.colour] if self.messages[2:] else None
        return Step([1 if reply == correct else 0.2 if reply == "stop" else -2], terminated=True)

    def logging_policy(self, seed):
        rng = random.Random(seed)
        first, second = ["stop", "stop", "go"], ["go left", "go right"]
        return Script(lambda view: rng.choice(second if view.messages[1:] else first))


TASK = Task(EnvSettings(name=f"{__name__}:Doors", logged_episodes=600))


@pytest.fixture(scope="module")
def pretrained(make_backbone, tmp_path_factory):
    """The clone and the critic, on a 4-bit base."""
    directory, logs = tmp_path_factory.mktemp("pretrained"), TASK.logs()
    job = api.Job.of(make_backbone(adapters=False, quantization="nf4"), logs[:500], logs[500:])
    api.train_sft(job, api.SftSettings(fit=POLICY_FIT))
    api.Actor(job.backbone).save(directory / "clone")
    api.train_critic(job, api.CriticSettings(heads=HEADS_FIT)).save(directory)
    return directory, job.backbone, logs


def train_method(
    pretrained, method, reward_scale=1.0, reward_shift=0.0, simulator=None, **settings
):
    directory, backbone, logs = pretrained
    backbone.adapters.copy_adapter(REFERENCE, POLICY)
    critic = api.Critic.load(directory, backbone)
    logs = [
        replace(
            episode,
            rewards=[*episode.rewards[:-1], episode.rewards[-1] * reward_scale + reward_shift],
        )
        for episode in logs
    ]
    job, values = api.Job.of(backbone, logs[:500], logs[500:], simulator=simulator), None
    if method == "archer":
        settings = {"heads": HEADS_FIT, "actor": POLICY_FIT} | settings
        values = api.train_archer(job, critic, api.ArcherSettings(**settings))
    elif method == "ilql":
        values = api.train_ilql(
            job, api.IlqlSettings(heads=HEADS_FIT, distil=POLICY_FIT, **settings)
        )
    elif method == "mc":
        values = api.train_mc(job, api.McSettings(heads=HEADS_FIT, distil=POLICY_FIT))
    elif method == "filtered_sft":
        fit = POLICY_FIT.model_copy(update={"min_steps": 40})
        api.train_filtered_sft(
            job, api.FilteredSftSettings(fit=fit, **{"top_share": 0.1} | settings)
        )
    return job, values


def measure_export_returns(directory, method, job, values):
    """Return the mean return of each policy variant of the reloaded export."""
    api.export_policy(directory / "export", method, job, values)
    export = api.Export(directory / "export")
    return [
        fmean(api.Arena(TASK).returns(export.policy(variant), range(10)))
        for variant in export.manifest.policies.values()
    ]


@pytest.mark.parametrize(
    ("method", "reward_scale", "reward_shift", "expected"),
    [
        ("sft", 1, 0, [0.2]),
        ("filtered_sft", 1, 0, [1]),
        ("mc", 1, 0, [0.2, 0.2]),  # under the logging policy, "stop" is better
        ("archer", 1, 0, [1]),
        ("archer", 1e-3, 0, [1]),
        ("ilql", 1, 0, [1, 1]),
        ("ilql", 1e3, 1e5, [1, 1]),
    ],
)
def test_return_improves_for_any_reward_scale_and_shift(
    pretrained, tmp_path, method, reward_scale, reward_shift, expected
):
    assert measure_export_returns(
        tmp_path, method, *train_method(pretrained, method, reward_scale, reward_shift)
    ) == pytest.approx(expected)


class SeedRecordingArena(api.Arena):
    seeds = []

    def play(self, policy, seeds):
        self.seeds.extend(seeds)
        return super().play(policy, seeds)


@pytest.mark.parametrize(
    ("method", "settings", "expected_metrics"),
    [
        ("ilql", {"guidance": {"beta": 1e-3}, "other_betas": [32, 1e-2]}, {"chosen/beta": 32}),
        (
            "filtered_sft",
            {"top_share": 1, "other_top_shares": [0.1, 0.9]},
            {"chosen/top_share": 0.1},
        ),
    ],
)
def test_hyperparameters_are_selected_on_validation_seeds(
    pretrained, tmp_path, method, settings, expected_metrics
):
    SeedRecordingArena.seeds.clear()
    job, values = train_method(
        pretrained,
        method,
        simulator=api.Simulator(SeedRecordingArena(TASK), episodes=10),
        **settings,
    )
    assert expected_metrics.items() <= job.journal.metrics.items()
    assert {split_of_seed(seed) for seed in SeedRecordingArena.seeds} == {"validation"}
    assert set(measure_export_returns(tmp_path, method, job, values)) == {1}


def test_online_rounds_use_new_seeds_and_never_keep_a_worse_actor(pretrained, tmp_path):
    SeedRecordingArena.seeds.clear()
    diverging_settings = {"rounds": 3, "rollouts": 8, "critic_steps": 2, "actor_learning_rate": 1.0}
    simulator = api.Simulator(SeedRecordingArena(TASK), episodes=10)
    job, critic = train_method(pretrained, "archer", simulator=simulator, online=diverging_settings)
    assert job.journal.points[-1].values["validation_return"] < 1
    assert measure_export_returns(tmp_path, "archer", job, critic) == [1]
    rollout_seeds = [seed for seed in SeedRecordingArena.seeds if split_of_seed(seed) == "train"]
    assert len(set(rollout_seeds) - set(range(9999))) == 3 * 8


def test_sft_can_train_on_only_the_top_episodes(pretrained, make_backbone, tmp_path):
    job = api.Job.of(make_backbone(adapters=False), pretrained[2])
    fit = POLICY_FIT.model_copy(update={"min_steps": 40})
    api.train_sft(job, api.SftSettings(top_share=0.1, fit=fit))
    assert measure_export_returns(tmp_path, "sft", job, None) == [1]


def test_logs_too_large_to_cache_are_sampled_and_the_fraction_is_reported(pretrained):
    job, _ = train_method(pretrained, "archer", cache_gb=1e-6)
    assert 0.1 < job.journal.metrics["heads/episode_share"] < 0.6


def test_critic_trains_its_adapter_and_estimates_the_logging_policy_value(pretrained):
    directory, backbone, logs = pretrained
    clone, critic = (directory / path / ADAPTER_WEIGHTS for path in ("clone", "critic"))
    assert clone.read_bytes() != critic.read_bytes()

    two_turn_episodes = [episode for episode in logs[:500] if len(episode.turns) == 2]
    q = (
        api.Critic.load(directory, backbone)
        .score([two_turn_episodes[0].get_conversation_before(1)], ["go"])
        .q
    )
    assert q.item() == pytest.approx(
        fmean(episode.total_reward for episode in two_turn_episodes), abs=0.1
    )

"""A league on a tiny model, in a game whose best responses form a cycle."""

import copy
import json
import random
from typing import Literal

import numpy as np
import pytest
import torch

from gametape import api
from gametape.models.adapters.handle import CRITIC, POLICY, REFERENCE
from gametape.selfplay import league
from gametape.selfplay.match_runner import SCRIPTED, MatchRunner, Pairing
from gametape.selfplay.response import Learner
from tests.support import create_model_policy, generate_random_episodes


class Side(api.Move):
    go: Literal["left", "right"]


class Pennies(api.Game):
    """The seeker wins by matching the hider's move. Both scripted players mostly go left."""

    roles = {"hider": Side, "seeker": Side}
    penalty = 2.0

    def __init__(self, seed, stake=1.0):
        super().__init__(seed)
        self.moves, self.stake = [], stake

    def turn(self):
        return len(self.moves)

    def rules(self, seat):
        return ["red", "blue"][seat]

    def observe(self):
        return "go"

    def legal_moves(self):
        return [Side(go="left"), Side(go="right")]

    def scripted_move(self):
        return self.legal_moves()[self.whim.random() < 0.1]

    def apply(self, move):
        self.moves.append(move)
        seeker_reward = self.stake * (2 * (move == self.moves[0]) - 1) * (len(self.moves) == 2)
        return api.Step([-seeker_reward, seeker_reward], terminated=len(self.moves) == 2)


def create_fit(steps, learning_rate=5e-3, batch_size=64):
    return api.FitSettings(
        epochs=1000, batch_size=batch_size, learning_rate=learning_rate, max_steps=steps, checks=1
    )


SETTINGS = api.LeagueSettings(
    generations=4,
    rollouts=400,
    payoff_games=200,
    distil_games=1000,
    distil=create_fit(60, 5e-3, 512),
)
LEARNER = Learner(
    # Pooled, since on random base weights the reply's last token may not encode the move.
    api.CriticSettings(heads=create_fit(30), joint=create_fit(0), pooled_tokens=8),
    api.ArcherSettings(heads=create_fit(100), actor=create_fit(30)),
)
ILQL_LEARNER = Learner(
    LEARNER.critic, api.IlqlSettings(heads=create_fit(150), distil=create_fit(30))
)


def create_arena(**options):
    settings = api.EnvSettings(name=f"{__name__}:Pennies", options=options, logged_episodes=400)
    return api.Arena(api.Task(settings))


@pytest.fixture(scope="module")
def backbone_factory(make_backbone, model_directory):
    """Wide enough for the frozen vocabulary projection to give a token a probability near 1."""
    return lambda: make_backbone(model_directory(hidden_size=192), adapters=False)


@pytest.fixture(scope="module")
def clone_directory(backbone_factory, tmp_path_factory):
    backbone, directory = backbone_factory(), tmp_path_factory.mktemp("clone")
    api.train_sft(
        api.Job.of(backbone, create_arena().task.logs()), api.SftSettings(fit=create_fit(200, 1e-2))
    )
    backbone.adapters.save_adapter(backbone.adapters.get_handle(REFERENCE), directory)
    return directory


@pytest.fixture
def job_factory(backbone_factory, clone_directory):
    def create_job(**options):
        backbone = backbone_factory()
        backbone.adapters.load_adapter(REFERENCE, clone_directory)
        return api.Job.of(backbone, create_arena().task.logs(), **options)

    return create_job


def compute_right_probability(job, adapter, seat):
    game = Pennies(0)
    if seat:
        game.step(Side(go="left").text)
    with torch.no_grad():
        score = api.Actor(job.backbone, adapter).score([game.view(seat)], [Side(go="right").text])
    return float(score.log_prob.exp())


def copy_weights(job, name):
    adapters = job.backbone.adapters
    return copy.deepcopy(adapters.get_weights(adapters.get_handle(name)).state_dict())


@pytest.mark.parametrize("learner", [LEARNER, ILQL_LEARNER], ids=["archer", "ilql"])
def test_the_final_adapters_play_the_equilibrium(job_factory, learner):
    state = api.train_league(job := job_factory(), create_arena(), SETTINGS, learner)
    assert compute_right_probability(job, "hider-0", 0) > 0.9
    assert compute_right_probability(job, "seeker-1", 1) > 0.9
    assert state.generations[0]["gain"] > 1
    for seat, role in enumerate(Pennies.roles):
        probability = compute_right_probability(job, league.get_final_adapter_name(role), seat)
        assert probability == pytest.approx(0.5, abs=0.12)


def test_opponents_stay_byte_identical_and_an_interrupted_league_resumes(
    job_factory, clone_directory, tmp_path, monkeypatch
):
    settings = SETTINGS.model_copy(update={"generations": 3, "distil": create_fit(3)})
    frozen_weights, train_response = {}, Learner.train_response

    def run_league(job, interrupt_at=None):
        trained = []

        def record_and_train(self, job, episodes):
            for name in ("external", "hider-0", "seeker-1"):
                if name in job.backbone.adapters:
                    frozen_weights.setdefault(name, copy_weights(job, name))
            if len(trained) == interrupt_at:
                raise KeyboardInterrupt
            trained.append(train_response(self, job, episodes))

        monkeypatch.setattr(Learner, "train_response", record_and_train)
        opponent = api.FrozenOpponent.load(clone_directory, job.backbone, "external", "seeker")
        return api.train_league(job, create_arena(), settings, LEARNER, [opponent]), len(trained)

    expected, _ = run_league(uninterrupted := job_factory())
    with pytest.raises(KeyboardInterrupt):
        run_league(job_factory(checkpoints=api.Checkpoints(tmp_path)), interrupt_at=2)
    resumed = job_factory(checkpoints=api.Checkpoints(tmp_path))
    assert run_league(resumed) == (expected, 1)

    assert expected.pools[1] == [SCRIPTED, "external", "seeker-1"] and len(frozen_weights) == 3
    for name, expected_weights in (
        frozen_weights | {"final-hider": copy_weights(uninterrupted, "final-hider")}
    ).items():
        for job in (uninterrupted, resumed):
            torch.testing.assert_close(copy_weights(job, name), expected_weights, rtol=0, atol=0)


def test_constant_returns_print_a_warning_and_add_no_member(job_factory, capsys, monkeypatch):
    monkeypatch.setattr(Pennies, "penalty", 0.0)
    settings = SETTINGS.model_copy(update={"generations": 2, "distil": create_fit(1)})
    state = api.train_league(job_factory(), create_arena(stake=0.0), settings, LEARNER)
    assert state.pools == [[SCRIPTED], [SCRIPTED]]
    assert "every rollout for hider-0 has the same return" in capsys.readouterr().err


def test_a_member_with_too_many_invalid_moves_raises_an_error(job_factory):
    job = job_factory()
    job.backbone.adapters.create_adapter("untrained", 0)
    untrained = api.FrozenOpponent(job.backbone, "untrained", "seeker")
    with pytest.raises(
        api.GametapeError, match="100% of the replies of untrained are invalid moves"
    ):
        api.train_league(job, create_arena(), SETTINGS, LEARNER, [untrained])


def test_only_the_exploring_seat_explores_and_adapters_sample(job_factory):
    runner = MatchRunner(backbone := job_factory().backbone, create_arena(), 20, exploration=1.0)
    scored = api.Actor(backbone, REFERENCE).score([Pennies(0).view(0)], [Side(go="right").text])
    clone_probability = float(scored.log_prob.exp())
    assert 0.15 < clone_probability < 0.45  # not greedy, and not uniform
    pairings = [
        Pairing(seed, (REFERENCE, SCRIPTED), exploring_seat=seed % 2) for seed in range(2000)
    ]
    went_right = runner.play_pairings(
        pairings,
        0,
        lambda *episodes: ["right" in str(episode.messages[-1]) for episode in episodes],
    )
    fractions = np.reshape(went_right, (-1, 2, 2)).mean(0)
    assert fractions == pytest.approx(np.array([[0.5, 0.1], [clone_probability, 0.5]]), abs=0.05)


@pytest.mark.parametrize(
    ("kind", "quantization"), [("llama", "nf4"), ("gpt2", "none"), ("t5", "none")]
)
def test_a_batch_with_several_adapters_matches_separate_batches(
    make_backbone, model_directory, kind, quantization
):
    backbone = make_backbone(model_directory(kind), quantization=quantization)
    views = [
        episode.get_conversation_before(episode.turns[-1])
        for episode in generate_random_episodes(random.Random(0), 4)
    ]
    names, policy = [POLICY, CRITIC, REFERENCE], create_model_policy(backbone, max_new_tokens=5)

    def generate_texts(conversations, adapter_names):
        handles = list(map(backbone.adapters.get_handle, adapter_names))
        return [reply.text for reply in policy.generate_replies(conversations, adapters=handles)]

    expected = [reply for name in names for reply in generate_texts(views, [name] * len(views))]
    forward_calls = []
    backbone.adapters.base_model.get_output_embeddings().register_forward_hook(
        lambda *_: forward_calls.append(1)
    )
    assert generate_texts(views * 3, [name for name in names for _ in views]) == expected
    assert len(forward_calls) <= 5 and expected[:4] != expected[4:8]


def test_sixteen_opponents_allocate_only_their_adapter_weights(make_backbone, tmp_path):
    backbone = make_backbone(quantization="nf4")

    def count_bytes(module):
        tensors = [*module.parameters(), *module.buffers()]
        sizes = {tensor.data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}
        return sum(sizes.values())

    adapters = backbone.adapters
    policy_handle = adapters.get_handle(POLICY)
    adapters.save_adapter(policy_handle, tmp_path)
    initial_size = count_bytes(adapters.base_model)
    for i in range(16):
        api.FrozenOpponent.load(tmp_path, backbone, f"opponent-{i}", "seeker")
    adapter_size = count_bytes(adapters.get_weights(policy_handle))
    assert count_bytes(adapters.base_model) - initial_size == 16 * adapter_size
    assert not any(parameter.requires_grad for parameter in adapters.base_model.parameters())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"base_model_name_or_path": "another/base"}, "base model is 'another/base', but"),
        ({"revision": "abc"}, "at revision abc"),
        ({"use_dora": True}, "a LoRA adapter without DoRA"),
    ],
)
def test_an_incompatible_opponent_adapter_is_rejected(make_backbone, tmp_path, overrides, message):
    backbone = make_backbone()
    backbone.adapters.save_adapter(backbone.adapters.get_handle(POLICY), tmp_path)
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | overrides))
    with pytest.raises(api.GametapeError, match=message):
        api.FrozenOpponent.load(tmp_path, backbone, "other", "seeker")

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks

from gametape.errors import GametapeError
from gametape.methods.decision_tokens import DecisionTokens
from gametape.methods.imitation import Imitation, Teacher, create_episode_examples
from gametape.methods.job import Job
from gametape.methods.reinforce import Reinforce
from gametape.methods.settings import JOINT_FIT, ArcherSettings, IlqlSettings, McSettings
from gametape.methods.token_features import TokenFeatures
from gametape.methods.token_values import FrozenTokenValues, JointTokenValues
from gametape.methods.transitions import Transitions
from gametape.methods.turn_values import TurnValues, get_turn_nodes
from gametape.metrics_recorder import MetricsRecorder
from gametape.models.adapters.handle import CRITIC, POLICY
from gametape.models.critic import Critic
from gametape.models.values.features import FeatureTable, LiveFeatures
from gametape.models.values.heads import TokenHeads, TurnHeads
from gametape.tokens.layout import Layout
from gametape.training.examples import Examples
from gametape.training.loop import fit_objective
from gametape.training.settings import FitSettings
from gametape.training.stepper import accumulate_terms
from tests.support import (
    compute_gradient,
    compute_relative_error,
    create_episode,
    create_turns,
    generate_random_episodes,
    perturb_parameters,
)

GUIDANCE = {"top_k": 4, "min_p": 0.5}


def create_objective(kind, backbone, **options):
    turns = create_turns(generate_random_episodes(random.Random(0), 10), backbone.chat)
    trunk = "shared" if kind == "shared trunk" else "separate"
    settings = IlqlSettings(
        trunk=trunk, joint=JOINT_FIT, guidance=GUIDANCE, awac={"beta": 1}, **options
    )
    features = TokenFeatures.from_turns(backbone, turns, settings.guidance, shared_trunk=False)
    if kind in ("cloning", "distilling"):
        probs = FeatureTable(features.top_tokens.nodes, features.top_log_probs.values.softmax(1))
        teacher = Teacher(features.top_tokens, probs)
        examples = create_episode_examples(turns, turns.labelled)
        return Imitation(backbone, turns, *examples, teacher if kind == "distilling" else None)
    if kind in ("reinforce", "token_baseline"):
        critic = Critic.new(backbone)
        perturb_parameters(critic.heads).requires_grad_(False)
        actor = Reinforce(Job(backbone, turns), critic, ArcherSettings(actor_loss=kind), turns)
        actor.examples = Examples.from_rows(turns.rows)
        with torch.no_grad():
            sampled_rows = actor.prepare_shard(turns.rows)
        actor.prepare_shard = lambda rows: sampled_rows  # the same samples every time
        return actor
    transitions = Transitions.from_one_step(turns, 1.0, 0.9)
    live_features = LiveFeatures(backbone, backbone.adapters.get_handle(CRITIC), turns.tree)
    if kind == "turn values":
        adapter = backbone.adapters.unfreeze_adapter(live_features.adapter)
        return TurnValues(
            perturb_parameters(TurnHeads(64, 8)), transitions, live_features, settings, adapter
        )
    heads = perturb_parameters(TokenHeads(64, 8, 4, 2))
    if kind == "token values":
        return FrozenTokenValues(
            heads, transitions, live_features, settings, features.embeddings, features.decisions
        )
    return JointTokenValues(heads, transitions, backbone, settings)


@pytest.mark.parametrize(
    "kind",
    [
        *("cloning", "distilling", "reinforce", "token_baseline"),
        *("turn values", "token values", "separate trunk", "shared trunk"),
    ],
)
def test_losses_and_gradients_do_not_depend_on_micro_batches_or_padding(make_backbone, kind):
    backbone = make_backbone()
    objective = create_objective(kind, backbone)
    rows = objective.examples.rows
    results = []
    for layout in (Layout(True, 10_000), Layout(True, 60), Layout(False, 150), Layout(False, 1)):
        backbone.runner.layout = layout
        terms = accumulate_terms(
            objective, rows, lambda losses: [loss().backward() for loss in losses]
        )
        results.append(
            (len(objective.split_micro_batches(rows)), terms, compute_gradient(objective))
        )
    (batch_count, terms, expected), *others = results
    for other_batch_count, other_terms, actual in others:
        assert other_batch_count > batch_count == 1
        assert other_terms == pytest.approx(terms, rel=1e-4)
        assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("kind", ["turn values", "token values"])
def test_diverging_values_stop_training_with_the_cause(make_backbone, kind):
    objective = create_objective(kind, make_backbone())
    settings = FitSettings(epochs=2, batch_size=4, learning_rate=30)
    with pytest.raises(GametapeError, match=r"heads: values have diverged .* lower learning_rate"):
        fit_objective(objective, settings, phase="heads", seed=0, journal=MetricsRecorder())


@pytest.mark.parametrize("model", ["llama", "gpt2", "t5"])
def test_activation_checkpointing_saves_fewer_tensors_with_equal_gradients(
    make_backbone, model_directory, model
):
    def measure_backward(**settings):
        backbone = make_backbone(model_directory(model), lora={"dropout": 0.2}, **settings)
        saved_sizes = []
        objective = create_objective("cloning", backbone).train()
        torch.manual_seed(0)
        with saved_tensors_hooks(lambda x: saved_sizes.append(x.numel()) or x, lambda x: x):
            loss = objective(objective.examples.rows)["imitation"]
        # The backward pass must recompute under the policy adapter, not the active one.
        backbone.adapters.activate_adapter(backbone.adapters.get_handle(CRITIC))
        return compute_gradient(objective, loss), sum(saved_sizes)

    expected, baseline_size = measure_backward()
    actual, checkpointed_size = measure_backward(activation_checkpointing=True)
    assert compute_relative_error(actual, expected) < 1e-5
    assert checkpointed_size < baseline_size / 3


def test_one_forward_pass_gives_every_value_of_an_episode(make_backbone):
    backbone = make_backbone()
    objective, forward_calls = create_objective("turn values", backbone), []
    backbone.adapters.base_model.base_model.register_forward_hook(
        lambda *_: forward_calls.append(1)
    )
    rows = max(np.split(objective.examples.rows, objective.examples.bounds), key=len)
    accumulate_terms(objective, rows)
    assert (len(rows), len(forward_calls)) == (3, 1)


def test_target_heads_update_every_polyak_interval(make_backbone):
    objective = create_objective(
        "token values", make_backbone(), polyak_rate=0.5, polyak_interval=2
    )
    objective.heads.v_net.bias.data.fill_(0)
    objective.target.v_net.bias.fill_(8)
    target_biases = []
    for step in range(1, 6):
        objective.after_step(step)
        target_biases.append(objective.target.v_net.bias.item())
    assert target_biases == [8, 4, 4, 2, 2]


def test_imitation_loss_covers_the_full_reply_and_its_end_token(make_backbone):
    backbone = make_backbone()
    turns = create_turns([create_episode("red", "green blue")], backbone.chat)
    objective = Imitation(backbone, turns, *create_episode_examples(turns, np.ones(1, bool)))
    tokens = torch.from_numpy(turns.tree.token).long()[None]
    labels = tokens.masked_fill(torch.arange(tokens.shape[1]) <= turns.state[0], -100)
    assert labels[labels >= 0].tolist()[2:] == [backbone.chat.end_token]
    model = backbone.adapters.activate_adapter(backbone.adapters.get_handle(POLICY))
    expected = model(tokens, labels=labels).loss.item()
    assert accumulate_terms(objective, np.array([0]))["loss"] == pytest.approx(expected, rel=1e-5)


def test_an_impossible_token_has_a_finite_log_probability(make_backbone):
    backbone = make_backbone()
    vocabulary = backbone.runner.get_vocabulary(backbone.adapters.get_handle(POLICY))
    assert vocabulary.compute_log_probs(torch.full((1, 64), 1e3)).isfinite().all()


def test_decision_tokens_exclude_forced_tokens(chat):
    turns = create_turns([create_episode("red", "go left right stop")], chat)
    actions = turns.get_actions(np.array([0]))
    tokens = torch.tensor([[token, 0] for token in actions.token])
    probs = torch.tensor([[0.999, 0.001]] * 5)
    probs[2] = 0.5  # two plausible candidates
    tokens[3, 0] = 1  # the logged token is not the clone's most probable one
    decisions = DecisionTokens.from_actions(actions, probs.log(), tokens, 0.01)
    decisions = decisions.select_turns(np.array([0, 0]))
    assert decisions.token.tolist() == actions.token[[0, 2, 3]].tolist() * 2
    assert decisions.turn.tolist() == [0, 0, 0, 1, 1, 1]
    assert decisions.span.tolist() == [2, 1, 2] * 2


@pytest.mark.parametrize(
    ("settings", "targets"),
    [
        (IlqlSettings(), [5, 5, 3 + 0.5 * 5]),
        (IlqlSettings(discount="token"), [0.5**2 * 5, 0.5 * 5, 0.5 * 3 + 0.5**2 * 5]),
        (McSettings(), [3 + 0.5 * 5] * 3),
    ],
)
def test_q_target_of_each_decision(chat, settings, targets):
    """One truncated reply, whose decisions span 2, 1 and 2 tokens. Every value is 5."""
    turns = create_turns(
        [create_episode("red", "go left right stop", "no", rewards=[3], truncated=True)], chat
    )
    actions, nodes = turns.get_actions(turns.rows), np.arange(len(turns.tree))
    probs = torch.tensor([[1, 0], [1, 0], [0.5, 0.5], [0.5, 0.5], [1, 0]])
    tokens = torch.tensor([[token, 0] for token in actions.token])
    per_token = getattr(settings, "discount", None) == "token"
    transitions = replace(
        Transitions.from_one_step(turns, 1.0, 0.5, per_token=per_token), bounds=(-99, 99)
    )
    heads = TokenHeads(4, 4, 2, 1)
    heads.initialize_scale(5, 1)
    objective = FrozenTokenValues(
        heads,
        transitions,
        FeatureTable(nodes, torch.zeros(len(nodes), 4)),
        settings,
        torch.zeros(999, 4),
        DecisionTokens.from_actions(actions, probs.log(), tokens, 0.01),
    )
    expected = np.square(np.subtract(targets, 5)).mean()
    assert accumulate_terms(objective, turns.rows)["q"] == pytest.approx(expected)


def test_shared_trunk_weights_cloning_by_the_exponential_of_the_advantage(make_backbone):
    backbone = make_backbone()
    turns = create_turns([create_episode("red", "go left", rewards=[1])], backbone.chat)
    settings = IlqlSettings(
        trunk="shared", joint=JOINT_FIT, guidance={"min_p": 0}, awac={"beta": 2, "weight": 3}
    )
    heads = perturb_parameters(TokenHeads(64, 8, 4, 2))
    objective = JointTokenValues(heads, Transitions.from_one_step(turns, 1, 1), backbone, settings)
    terms, actions = accumulate_terms(objective, turns.rows), turns.get_actions(turns.rows)

    live_features = LiveFeatures(backbone, backbone.adapters.get_handle(CRITIC), turns.tree)
    tokens, embeddings = torch.tensor(actions.token)[:, None], live_features.vocabulary.embeddings
    advantage = heads.compute_advantage(live_features(actions.state), tokens, embeddings)[:, 0]
    expected = (
        -((2 * advantage).exp() * live_features.compute_action_log_probs(actions)).mean().item()
    )
    assert terms["awac"] == pytest.approx(expected, rel=1e-5)
    values = terms["q"] + terms["v"] + settings.cql_weight * terms["cql"]
    assert terms["loss"] == pytest.approx(values + 3 * expected, rel=1e-5)


def test_unlabelled_episodes_are_cached_only_if_all_episodes_fit(make_backbone):
    backbone, episodes = make_backbone(), generate_random_episodes(random.Random(0), 40)
    episodes[20:] = [replace(labelled, rewards=None) for labelled in episodes[20:]]
    job = Job(backbone, create_turns(episodes, backbone.chat))
    total_gb = len(np.unique(get_turn_nodes(job.turns))) * backbone.width * 4 / 1e9

    def get_cached_episodes(fraction, **options):
        turns = job.sample_cacheable_turns(get_turn_nodes, fraction * total_gb, **options)
        return set(turns.episode)

    assert get_cached_episodes(1.01, include_unlabelled=True) == set(range(40))
    assert get_cached_episodes(0.99, include_unlabelled=True) == set(range(20))
    assert get_cached_episodes(1.01) == set(range(20))
    assert set() < get_cached_episodes(0.2) < set(range(20))

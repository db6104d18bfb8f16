"""Compares the objectives with trlx and OfflineArcher, using heads with fixed outputs."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from gametape.losses.policy import compute_advantage_weights
from gametape.methods.decision_tokens import DecisionTokens
from gametape.methods.settings import BootstrapSettings, IlqlSettings
from gametape.methods.token_values import FrozenTokenValues
from gametape.methods.transitions import Transitions
from gametape.methods.turn_values import TurnValues
from gametape.models.values.features import FeatureTable
from gametape.models.values.heads import Heads, TurnHeads
from gametape.tokens.tree import PrefixTree
from gametape.tokens.turns import TERMINAL, Turns
from gametape.training.stepper import accumulate_terms

REFERENCE = json.loads(Path(__file__).with_name("reference_losses.json").read_text())


class LookupHeads(Heads):
    """A node's feature is its index in the tables of values."""

    def __init__(self, q, v):
        super().__init__(width=1)
        self.q_table = torch.nn.Parameter(torch.tensor(q))
        self.v_table = torch.nn.Parameter(torch.tensor(v))

    def compute_q(self, state, tokens, embeddings=None):
        q = self.q_table[:, state]
        return q if embeddings is None else q.gather(2, tokens.expand(len(q), -1, -1))

    def compute_v(self, state):
        return self.v_table[:, state]

    compute_advantage = TurnHeads.compute_advantage


def create_chain_transitions(tokens, rewards, next_state, gamma):
    """Return transitions and features for one path, whose node t is the state of turn t."""
    (tree, _), turn_count = PrefixTree.from_sequences([tokens]), len(rewards)
    steps = np.arange(turn_count)
    held_out = np.zeros(turn_count, bool)
    turns = Turns(tree, 0 * steps, steps, steps + 1, next_state, np.array(rewards), held_out, {})
    nodes = np.arange(len(tree))
    transitions = replace(Transitions.from_one_step(turns, 1.0, gamma), bounds=(-np.inf, np.inf))
    return transitions, FeatureTable(nodes, torch.from_numpy(nodes))


@pytest.mark.parametrize("case", REFERENCE["ilql"])
def test_ilql_losses_match_trlx(case):
    actions, expected = torch.tensor(case["actions"]), case["expected"]
    steps = np.arange(len(actions))
    next_state = np.append(steps[1:], TERMINAL)
    transitions, features = create_chain_transitions(
        [0, *case["actions"]], case["rewards"], next_state, case["gamma"]
    )
    log_probs = torch.tensor(case["policy_logits"]).log_softmax(1)
    settings = IlqlSettings(expectile=case["expectile"], cql_weight=case["cql_weight"])
    objective = FrozenTokenValues(
        LookupHeads(case["q"], [[*case["v"], 99.0]]),
        transitions,
        features,
        settings,
        decisions=DecisionTokens.from_actions(
            transitions.turns.get_actions(steps), *log_probs.sort(descending=True), min_p=0
        ),
        embeddings=torch.empty(0),
    )
    objective.target.q_table.copy_(torch.tensor(case["target_q"]))

    terms = accumulate_terms(objective, steps)
    advantage = objective.target.q_table[:, steps, actions].amin(0) - torch.tensor(case["v"])
    weights = compute_advantage_weights(advantage, case["awac_beta"], cap=None)
    terms["awac"] = float(-(weights * log_probs[steps, actions]).mean())

    for name in ("q", "v", "cql", "awac"):
        assert terms[name] == pytest.approx(expected[f"loss_{name}"], rel=1e-5)
    total = terms["loss"] + case["awac_weight"] * terms["awac"]
    assert total == pytest.approx(expected["loss"], rel=1e-5)


@pytest.mark.parametrize("case", REFERENCE["archer"])
def test_archer_losses_match_offline_archer(case):
    steps, expected = np.arange(4), case["expected"]
    next_state = np.where(case["terminal"], TERMINAL, steps + 4)
    transitions, features = create_chain_transitions(
        [0] * 8, case["rewards"], next_state, case["gamma"]
    )
    heads = LookupHeads(case["q"], [v * 2 for v in case["v"]])
    objective = TurnValues(
        heads, transitions, features, BootstrapSettings(expectile=case["expectile"])
    )
    objective.target.q_table.copy_(torch.tensor(case["target_q"]))
    objective.target.v_table[:, 4:] = torch.tensor(case["target_v_next"])

    terms = accumulate_terms(objective, steps)
    weights = compute_advantage_weights(
        heads.compute_advantage(steps, steps), case["awr_beta"], cap=None
    )
    terms["awr"] = float(-(weights * torch.tensor(case["reply_log_prob"])).mean())

    for name in ("q", "v", "awr"):
        assert terms[name] == pytest.approx(expected[f"loss_{name}"], rel=1e-5)

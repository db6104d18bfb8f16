"""Trains the policy adapter on the text critic's advantages, for both ArCHer and ILQL.

Cloning the well-rated replies would spend most of the gradient on their wording, and too little on
the decision. So a state's target is one stock reply where the logs have one. Elsewhere it is the
clone's next-token distribution, reweighted by each token's advantage, whose gradient is zero
wherever the choice of token does not matter.
"""

import numpy as np
import torch

from gametape.methods.imitation import Imitation, Teacher, fit_imitation
from gametape.methods.job import Job
from gametape.methods.reply_trie import Backup
from gametape.methods.reply_values import ReplyValues
from gametape.methods.text_examples import TextExamples
from gametape.methods.token_advantages import TokenAdvantages
from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.models.values.features import FeatureTable
from gametape.training.settings import FitSettings


def train_text_actor(
    job: Job, values: ReplyValues, backup: Backup, beta: float, settings: FitSettings
) -> TextExamples:
    """Train from the clone, and return the examples."""
    examples, teacher = TextExamples.from_values(job, values, beta, settings), None
    if len(rows := np.flatnonzero(~examples.is_stock)):
        advantages = TokenAdvantages.from_examples(job.backbone, values, examples, rows, backup)
        teacher = _create_teacher(examples, advantages, beta)
    job.journal.record_metrics("policy", {"stock_share": float(examples.is_stock.mean())})
    job.backbone.adapters.copy_adapter(REFERENCE, POLICY)
    objective = Imitation(job.backbone, examples.turns, examples.train, examples.held_out, teacher)
    fit_imitation(job, objective, settings)
    return examples


def _create_teacher(examples: TextExamples, advantages: TokenAdvantages, beta: float) -> Teacher:
    """Return the guided distribution at the states of `advantages`, and else the reply's token."""
    actions = examples.turns.get_actions(examples.turns.rows)
    states, indices = np.unique(actions.state, return_index=True)
    width = advantages.tokens.shape[1]
    tokens = FeatureTable(states, torch.from_numpy(actions.token[indices, None]).repeat(1, width))
    probs = FeatureTable(states, torch.eye(1, width).repeat(len(states), 1))
    guided_rows = tokens.find_rows(advantages.states)
    tokens.values[guided_rows] = advantages.tokens
    probs.values[guided_rows] = (advantages.log_probs + beta * advantages.advantages).softmax(1)
    return Teacher(tokens, probs)

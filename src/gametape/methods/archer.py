"""ArCHer: a turn-level critic, then an actor trained on its advantages."""

import copy
from functools import cache, partial

import numpy as np

from gametape.arrays import Floats
from gametape.losses.policy import compute_advantage_weights
from gametape.methods.imitation import Imitation, create_weighted_examples, fit_imitation
from gametape.methods.job import Job
from gametape.methods.online import train_online
from gametape.methods.reinforce import Reinforce
from gametape.methods.reply_trie import compute_soft_maximum
from gametape.methods.reply_values import ReplyValues
from gametape.methods.settings import ArcherSettings
from gametape.methods.text_actor import train_text_actor
from gametape.methods.transitions import Transitions
from gametape.methods.turn_values import TurnValues, create_turn_heads, get_turn_nodes
from gametape.methods.value_phases import run_value_phases
from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.models.critic import Critic
from gametape.models.values.feature_extractors import (
    AdapterFeatureExtractor,
    EncoderFeatureExtractor,
    FeatureExtractor,
    FunctionFeatureExtractor,
)
from gametape.models.values.features import FeatureTable
from gametape.models.values.heads import TurnHeads
from gametape.plugins import load_plugin
from gametape.tokens.turns import Turns


def train_archer(
    job: Job, pretrained: Critic, settings: ArcherSettings = ArcherSettings()
) -> Critic:
    """Train the policy adapter from the clone, on the advantages of a critic.

    That is the text critic of `pretrained` if it ranks replies best, and otherwise heads that are
    bootstrapped from `pretrained`. If pretraining found no signal, the policy stays at the clone.
    The offline critic evaluates only logged replies, never the actor's, so training it first is
    exact. Online training follows if `settings.online.rounds` is positive.
    """
    critic = pretrained
    if settings.has_own_critic or not (pretrained.lacks_signal or pretrained.ranking_critic):
        critic = _train_on_heads(job, pretrained, settings)
    else:
        job.backbone.adapters.copy_adapter(REFERENCE, POLICY)
        if text_critic := pretrained.ranking_critic:
            backup = partial(compute_soft_maximum, beta=settings.beta)
            values = ReplyValues(job, text_critic)
            train_text_actor(job, values, backup, settings.beta, settings.text_actor)
        if settings.online.rounds:  # they train the heads alone
            critic = Critic(pretrained.reader, copy.deepcopy(pretrained.heads))
    if settings.online.rounds:
        train_online(job, critic, settings)
    job.record_result("archer", critic)
    return critic


def _train_on_heads(job: Job, pretrained: Critic, settings: ArcherSettings) -> Critic:
    critic, turns, weights = _train_offline_critic(job, pretrained, settings)
    job.backbone.adapters.copy_adapter(REFERENCE, POLICY)
    if settings.actor_loss == "awr":
        # Sampling turns by weight gives the gradient of the weighted loss, without forward passes
        # on turns whose weight is zero.
        examples = create_weighted_examples(turns, weights, weights)
        fit_imitation(job, Imitation(job.backbone, turns, *examples), settings.actor)
    else:
        actor = Reinforce(job, critic, settings, turns)
        actor.examples, actor.held_out = create_weighted_examples(
            turns, np.ones(len(turns)), weights
        )
        job.fit_objective(actor, settings.actor, "policy")
    return critic


def _train_offline_critic(
    job: Job, pretrained: Critic, settings: ArcherSettings
) -> tuple[Critic, Turns, Floats]:
    """Return the critic, the turns whose features were cached, and their advantage weights."""
    text_extractor = _create_text_extractor(job, settings)
    extractor = text_extractor or _get_pretrained_extractor(pretrained, settings)
    turns = job.sample_cacheable_turns(get_turn_nodes, settings.cache_gb / extractor.vector_count)
    transitions = Transitions.from_one_step(turns, job.scale, job.gamma)

    @cache
    def get_features() -> FeatureTable:
        return extractor.extract_features(job.turns).cache_features(get_turn_nodes(turns))

    if text_extractor is None:
        heads = copy.deepcopy(pretrained.heads)
    else:
        heads = create_turn_heads(
            job, transitions, get_features(), pretrained.heads.hidden, pretrained.heads.whiten
        )

    def create_joint_objective() -> TurnValues:
        nonlocal extractor
        extractor = extractor.start_training()
        all_transitions = Transitions.from_one_step(job.turns, job.scale, job.gamma)
        features = extractor.extract_features(job.turns)
        return TurnValues(heads, all_transitions, features, settings, extractor.unfreeze_weights())

    run_value_phases(
        job,
        settings,
        create_heads_objective=lambda: TurnValues(heads, transitions, get_features(), settings),
        create_joint_objective=create_joint_objective,
        clear_feature_cache=get_features.cache_clear,
    )
    weights = _compute_turn_weights(heads, transitions, get_features(), settings)
    return Critic(extractor, heads), turns, weights


def _compute_turn_weights(
    heads: TurnHeads, transitions: Transitions, features: FeatureTable, settings: ArcherSettings
) -> Floats:
    """Return the advantage weight of each turn in `transitions.turns`."""
    weights = np.empty(len(transitions.turn))
    for rows in features.split_batches(transitions.state):
        state, reply = features(transitions.state[rows]), features(transitions.last[rows])
        advantage = heads.compute_advantage(state, reply).double()
        batch_weights = compute_advantage_weights(advantage, settings.beta, settings.weight_cap)
        weights[rows] = batch_weights.cpu().numpy()
    return weights[transitions.row_of_turn]


def _get_pretrained_extractor(pretrained: Critic, settings: ArcherSettings) -> FeatureExtractor:
    """Return the extractor of `pretrained`, bound to the current adapter if heads are refitted.

    Heads that are refitted are only an initialisation, which is valid for any critic adapter.
    """
    extractor = pretrained.reader
    refits_heads = not (settings.heads.skipped and settings.joint.skipped)
    if refits_heads and isinstance(extractor, AdapterFeatureExtractor):
        return AdapterFeatureExtractor(extractor.backbone, extractor.pooled_tokens)
    return extractor


def _create_text_extractor(job: Job, settings: ArcherSettings) -> FeatureExtractor | None:
    """Return the extractor for `settings.embeddings` or `settings.encoder`, if either is set."""
    if settings.embeddings:
        embedding_function = load_plugin(settings.embeddings, "archer.embeddings")
        return FunctionFeatureExtractor(job.backbone, embedding_function)
    return EncoderFeatureExtractor(job.backbone, settings.encoder) if settings.encoder else None

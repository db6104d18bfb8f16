"""Critic pretraining: turn values of the logging policy, fitted to Monte-Carlo returns."""

from dataclasses import replace

import numpy as np

from gametape import distributed
from gametape.arrays import mask_group_ends
from gametape.methods.job import Job
from gametape.methods.settings import BootstrapSettings, CriticSettings
from gametape.methods.signal_tests import (
    MIN_REPLY_EFFECT,
    HeadsComparison,
    assess_repeated_turns,
    has_repeated_turns,
)
from gametape.methods.text_turns import TextTurns
from gametape.methods.transitions import Transitions
from gametape.methods.turn_values import TurnValues, create_turn_heads, get_turn_nodes
from gametape.methods.value_phases import fit_values
from gametape.models.adapters.handle import CRITIC, REFERENCE
from gametape.models.assessment import Assessment
from gametape.models.critic import Critic
from gametape.models.sentence_encoder import SentenceEncoder
from gametape.models.text_critic import TextCritic
from gametape.models.values.feature_extractors import AdapterFeatureExtractor
from gametape.text_critic.fitting import fit_text_values
from gametape.tokens.turns import Turns

MEAN_VALUE_SETTINGS = BootstrapSettings(expectile=0.5)
# Target heads that lagged behind the adapter would expect features that it no longer produces.
JOINT_PHASE_SETTINGS = BootstrapSettings(expectile=0.5, polyak_rate=1.0)
# Fewer independent conversations can never reach MIN_REPLY_EFFECT in practice.
MIN_GROUP_COUNT = 30
# The tokens on which the heads first compete with the text critic: to train, and to compare.
TRIAL_TOKENS, COMPARISON_TOKENS = 60_000, 40_000


def train_critic(job: Job, settings: CriticSettings = CriticSettings()) -> Critic:
    """Fit the critic adapter and, on free text, the text critic. Test whether replies matter."""
    job.backbone.adapters.copy_adapter(REFERENCE, CRITIC)
    is_repetitive = has_repeated_turns(job.turns)
    # A model without pretrained weights implies a task in symbols, not in natural language.
    is_free_text = not is_repetitive and job.backbone.settings.config is None
    if job.load_episodes and is_free_text and settings.text_encoder:
        critic = _train_stacked_critic(job, settings, settings.text_encoder)
    else:
        critic = _fit_adapter(job, settings, _fit_heads(job, settings, job.turns))
        if job.load_episodes and is_repetitive:
            critic = replace(critic, assessment=assess_repeated_turns(job.turns, job.gamma))
    if assessment := critic.assessment:
        job.journal.record_metrics(
            "signal",
            {"found": int(bool(assessment.source)), "reply_effect": assessment.reply_effect},
        )
        if distributed.get_rank() == 0:
            print(f"  {assessment.format_summary()}", flush=True)
    return job.record_critic(critic)


def _train_stacked_critic(job: Job, settings: CriticSettings, encoder_name: str) -> Critic:
    """Train the adapter only if its heads add to the text critic, or if that finds no signal."""
    text_turns = TextTurns.from_job(job)
    if len({episode.group for episode in text_turns.episodes}) < MIN_GROUP_COUNT:
        critic = _fit_adapter(job, settings, _fit_heads(job, settings, job.turns))
        return replace(critic, assessment=Assessment(source=None, reply_effect=0))
    encoder = SentenceEncoder(encoder_name, None, job.backbone.device)
    fit = distributed.compute_on_main_rank(
        lambda: fit_text_values(text_turns.episodes, encoder.embed_texts, job.gamma, job.seed)
    )
    has_signal = fit.reply_effect > MIN_REPLY_EFFECT
    turns, rng = job.turns[text_turns.rows], np.random.default_rng(job.seed)
    held_out = _sample_tokens(turns, turns.held_out, COMPARISON_TOKENS, rng)

    def compare_heads(critic: Critic) -> HeadsComparison:
        indices = np.flatnonzero(held_out)
        return distributed.compute_on_main_rank(
            lambda: HeadsComparison.from_turns(critic, turns[indices], fit, indices)
        )

    trial = _sample_tokens(turns, ~turns.held_out, TRIAL_TOKENS, rng)
    critic = _fit_heads(job, settings, turns[trial | held_out] if has_signal else job.turns)
    comparison = compare_heads(critic)
    if (comparison.weight or not has_signal) and not settings.joint.skipped:
        comparison = compare_heads(critic := _fit_adapter(job, settings, critic))
    text_critic = TextCritic(fit.model, encoder, 1 - comparison.weight)
    explained_variance = 1 - np.mean((fit.returns - fit.q) ** 2) / (fit.returns.var() or 1)
    job.journal.record_metrics(
        "text", {"explained_variance": float(explained_variance), "weight": text_critic.weight}
    )
    return replace(critic, text=text_critic, assessment=comparison.select_source(fit.reply_effect))


def _sample_tokens(
    turns: Turns, mask: np.ndarray, token_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask of whole episodes within `mask`, with about `token_count` tokens."""
    final_nodes = turns.last[mask & mask_group_ends(turns.episode)]
    fraction = token_count / max(1, turns.tree.get_depths(final_nodes).sum())
    return np.isin(turns.episode, turns[mask].sample_episodes(fraction, rng).episode)


def _create_transitions(job: Job, settings: CriticSettings, turns: Turns) -> Transitions:
    return Transitions.from_returns_to_go(turns, job.scale, job.gamma, settings.earlier_turns)


def _fit_heads(job: Job, settings: CriticSettings, turns: Turns) -> Critic:
    """Fit heads on frozen features. Random heads would give the adapter only noisy gradients."""
    extractor = AdapterFeatureExtractor(job.backbone, settings.pooled_tokens)
    cache_gb = settings.cache_gb / extractor.vector_count
    turns = replace(job, turns=turns).sample_cacheable_turns(get_turn_nodes, cache_gb)
    transitions = _create_transitions(job, settings, turns)
    features = extractor.extract_features(job.turns).cache_features(get_turn_nodes(turns))
    heads = create_turn_heads(
        job, transitions, features, settings.hidden, settings.whiten, settings.pooled_tokens
    )
    objective = TurnValues(heads, transitions, features, MEAN_VALUE_SETTINGS)
    fit_values(job, objective, settings.heads, "heads")
    return Critic(extractor, heads)


def _fit_adapter(job: Job, settings: CriticSettings, critic: Critic) -> Critic:
    """Train the heads jointly with the critic adapter."""
    if settings.joint.skipped:
        return critic
    extractor = critic.reader.start_training()
    objective = TurnValues(
        critic.heads,
        _create_transitions(job, settings, job.turns),
        extractor.extract_features(job.turns),
        JOINT_PHASE_SETTINGS,
        extractor.unfreeze_weights(),
    )
    fit_values(job, objective, settings.joint, "joint")
    return Critic(extractor, critic.heads)

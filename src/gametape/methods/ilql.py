"""Token values that guide the clone: bootstrapped (ILQL), or fitted to Monte-Carlo returns."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from gametape.arrays import Ints
from gametape.methods.distillation import distil_guide
from gametape.methods.job import Job
from gametape.methods.reply_trie import compute_expectile
from gametape.methods.reply_values import ReplyValues
from gametape.methods.selection import select_best_candidate
from gametape.methods.settings import IlqlSettings, McSettings, TokenValueSettings
from gametape.methods.text_actor import train_text_actor
from gametape.methods.token_advantages import MIN_TOP_K, AdvantageRegression, TokenAdvantages
from gametape.methods.token_features import TokenFeatures
from gametape.methods.token_values import FrozenTokenValues, JointTokenValues
from gametape.methods.transitions import Transitions
from gametape.methods.value_phases import run_value_phases
from gametape.models.adapters.handle import CRITIC, POLICY, REFERENCE
from gametape.models.text_critic import TextCritic
from gametape.models.values.guidance import Guide
from gametape.models.values.heads import TokenHeads
from gametape.tokens.turns import Turns
from gametape.training.loop import MetricsCallback

# On free text, the heads for guided decoding train on this many turns.
GUIDE_TURNS = 500


def train_ilql(job: Job, settings: IlqlSettings = IlqlSettings()) -> Guide:
    """Fit the values of the best logged behaviour, and distil their guidance into the policy.

    On free text, the values come from the text critic that `train_critic` has fitted on `job`.
    """
    text_critic = job.critic and job.critic.ranking_critic
    if text_critic and settings.joint.skipped and settings.discount == "turn":
        return _train_on_text_critic(job, text_critic, settings)
    return _train_guided_policy(job, "ilql", settings)


def train_mc(job: Job, settings: McSettings = McSettings()) -> Guide:
    """Fit the values of the logging policy, and distil their guidance into the policy."""
    return _train_guided_policy(job, "mc", settings)


def _train_on_text_critic(job: Job, critic: TextCritic, settings: IlqlSettings) -> Guide:
    """Distil the guidance of exact token advantages. Heads approximate them for guided decoding."""
    guide, values = _create_neutral_guide(job, settings), ReplyValues(job, critic)
    backup = partial(compute_expectile, expectile=settings.expectile)
    examples = train_text_actor(job, values, backup, settings.guidance.beta, settings.text_distil)
    rows = np.sort(np.random.default_rng(job.seed).permutation(len(examples.turns))[:GUIDE_TURNS])
    advantages = TokenAdvantages.from_examples(job.backbone, values, examples, rows, backup)
    features = advantages.features
    guide.heads.state_norm.fit_statistics(features.hidden_states(advantages.states))
    guide.heads.token_norm.fit_statistics(features.embeddings[advantages.tokens.unique()])
    regression = AdvantageRegression(guide.heads, advantages, settings.guidance.min_p)
    job.fit_objective(regression, settings.heads, "heads")
    job.record_result("ilql", guide)
    return guide


def _create_neutral_guide(job: Job, settings: TokenValueSettings) -> Guide:
    """Reset the policy and critic adapters to the clone, and return heads whose advantage is 0."""
    backbone = job.backbone
    for name in (POLICY, CRITIC):
        backbone.adapters.copy_adapter(REFERENCE, name)
    torch.manual_seed(job.seed)
    heads = TokenHeads(
        backbone.width, settings.hidden, settings.rank, settings.q_heads, settings.whiten
    )
    heads.initialize_scale(0, job.scale)
    guidance = settings.guidance.model_copy(
        update={"top_k": max(settings.guidance.top_k, MIN_TOP_K)}
    )
    critic = backbone.adapters.get_handle(CRITIC)
    return Guide(heads.requires_grad_(False).to(backbone.device), guidance, critic, critic)


def _train_guided_policy(job: Job, method: str, settings: TokenValueSettings) -> Guide:
    if job.critic and job.critic.lacks_signal and settings.joint.skipped:
        job.record_result(method, guide := _create_neutral_guide(job, settings))
        return guide
    backbone, adapters = job.backbone, job.backbone.adapters
    shared_trunk = settings.trunk == "shared"
    if shared_trunk or CRITIC not in adapters:
        adapters.copy_adapter(REFERENCE, CRITIC)
    turns = job.sample_cacheable_turns(
        _get_reply_states, settings.cache_gb, include_unlabelled=True
    )
    transitions = _create_transitions(job, turns, settings)

    @cache
    def get_features() -> TokenFeatures:
        return TokenFeatures.from_turns(
            backbone, turns, settings.guidance, shared_trunk=shared_trunk
        )

    heads = _create_token_heads(job, transitions, get_features(), settings)

    def create_guide() -> Guide:
        critic = adapters.get_handle(CRITIC)
        proposal = critic if shared_trunk else adapters.get_handle(REFERENCE)
        return Guide(heads, settings.guidance, critic, proposal)

    def create_heads_objective() -> FrozenTokenValues:
        cached = get_features()
        return FrozenTokenValues(
            heads, transitions, cached.hidden_states, settings, cached.embeddings, cached.decisions
        )

    def create_joint_objective() -> JointTokenValues:
        all_transitions = _create_transitions(job, job.turns, settings)
        return JointTokenValues(heads, all_transitions, backbone, settings)

    run_value_phases(
        job,
        settings,
        create_heads_objective=create_heads_objective,
        create_joint_objective=create_joint_objective,
        clear_feature_cache=get_features.cache_clear,
        measure_joint_metrics=_create_return_callback(job, create_guide),
    )
    guide = _select_best_beta(job, create_guide(), settings.other_betas)
    distil_guide(job, guide, get_features(), settings.distil)
    job.record_result(method, guide)
    return guide


def _get_reply_states(turns: Turns) -> Ints:
    return turns.get_actions(turns.rows).state


def _create_transitions(job: Job, turns: Turns, settings: TokenValueSettings) -> Transitions:
    if isinstance(settings, IlqlSettings):
        per_token = settings.discount == "token"
        return Transitions.from_one_step(turns, job.scale, job.gamma, per_token=per_token)
    return Transitions.from_returns_to_go(turns, job.scale, job.gamma)


def _create_token_heads(
    job: Job, transitions: Transitions, features: TokenFeatures, settings: TokenValueSettings
) -> TokenHeads:
    torch.manual_seed(job.seed)
    embeddings = features.embeddings
    heads = TokenHeads(
        embeddings.shape[1], settings.hidden, settings.rank, settings.q_heads, settings.whiten
    )
    decisions = features.decisions.select_turns(transitions.turn[~transitions.held_out])
    heads.state_norm.fit_statistics(features.hidden_states(decisions.state))
    heads.token_norm.fit_statistics(embeddings[decisions.candidates.unique()])
    heads.initialize_scale(transitions.mean_return, job.scale)
    return heads.to(job.backbone.device)


def _create_return_callback(job: Job, create_guide: Callable[[], Guide]) -> MetricsCallback | None:
    """Return a callback that measures guided decoding, or None if `job` has no simulator."""
    if not (simulator := job.simulator):
        return None
    measure_return = partial(
        simulator.measure_validation_return, job.backbone, job.turns.longest_reply
    )
    return lambda: {"validation_return": measure_return(create_guide())}


def _select_best_beta(job: Job, guide: Guide, other_betas: list[float]) -> Guide:
    """Return `guide` with the beta of the highest validation return. Its own beta wins a tie."""
    if not (job.simulator and other_betas):
        return guide
    betas = dict.fromkeys([guide.settings.beta, *other_betas])
    candidates = [
        replace(guide, settings=guide.settings.model_copy(update={"beta": beta})) for beta in betas
    ]
    measure_return = partial(
        job.simulator.measure_validation_return, job.backbone, job.turns.longest_reply
    )

    def measure_returns() -> list[float]:
        return [measure_return(candidate) for candidate in candidates]

    if job.checkpoints:
        returns = job.checkpoints.load_or_compute("betas", measure_returns)
    else:
        returns = measure_returns()
    metric_names = (f"beta_{beta:g}" for beta in betas)
    job.journal.record_metrics("validation_return", dict(zip(metric_names, returns, strict=True)))
    best_guide = candidates[select_best_candidate(returns, tie_break="first")]
    job.journal.record_metrics("chosen", {"beta": best_guide.settings.beta})
    return best_guide

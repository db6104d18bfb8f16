"""Cross-fits the members of the text critic, stacks them, and tests whether replies matter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from gametape.arrays import Floats, Floats32, Ints, compute_returns_to_go, mask_group_ends
from gametape.episode import Episode
from gametape.text_critic.class_fitting import cross_fit_classes
from gametape.text_critic.final_turns import FinalTurnRidge
from gametape.text_critic.model import TextValues
from gametape.text_critic.ridge import (
    Matrix,
    Ngrams,
    cross_fit_ridge,
    select_held_out,
)
from gametape.text_critic.sentences import TurnSentences
from gametape.text_critic.units import Embed, UnitDictionary

FOLD_COUNT = 4


@dataclass(frozen=True)
class TextFit:
    """The arrays have one value per turn, from models that did not train on the turn's group."""

    model: TextValues
    returns: Floats
    q: Floats
    v: Floats
    reply_effect: float
    """The t-statistic of the advantages, as predictors of what V leaves unexplained."""


def fit_text_values(episodes: Sequence[Episode], embed: Embed, gamma: float, seed: int) -> TextFit:
    """`episodes` must be labelled, have a turn each, and belong to at least FOLD_COUNT groups."""
    rng = np.random.default_rng(seed)
    turns = TurnSentences.from_episodes(episodes)
    episode_ids = np.repeat(np.arange(len(episodes)), [len(e.turns) for e in episodes])
    group_ids = np.unique([episode.group for episode in episodes], return_inverse=True)[1]
    group_ids = rng.permutation(group_ids.max() + 1)[group_ids][episode_ids]
    folds = group_ids % FOLD_COUNT
    returns = _compute_returns(episodes, episode_ids, gamma)
    offset, scale = returns.mean(), returns.std() or 1.0
    targets = ((returns - offset) / scale).astype(np.float32)

    dictionary, templates = UnitDictionary.from_turns(turns, embed, seed)
    classes = cross_fit_classes(dictionary, templates, episode_ids, targets, folds, gamma, rng)
    class_v, class_advantage, class_contrast = classes.held_out_values

    ngrams = Ngrams.from_templates(templates)
    views, is_final = ngrams.compute_views(templates), mask_group_ends(episode_ids)

    def fit_correction(view: Matrix, residuals: Floats32) -> tuple[FinalTurnRidge, float, Floats32]:
        ridge, correction = FinalTurnRidge.cross_fit(view, residuals, is_final, folds)
        [weight] = _stack_members(correction[None], residuals)
        return ridge, weight, weight * correction

    state_targets = targets - _stack_members(class_advantage[None], targets) * class_advantage
    state_fits = [cross_fit_ridge(view, state_targets, folds) for view in views.state]
    members = np.stack([class_v, *(select_held_out(fit[1], folds) for fit in state_fits)])
    state_weights = _stack_members(members, state_targets)
    intercept = -state_weights @ members.mean(1)
    v = state_weights @ members + intercept
    v_ridge, v_weight, v_correction = fit_correction(views.final[0], state_targets - v)
    residuals = targets - (v := v + v_correction)

    reply_fits = [cross_fit_ridge(view, residuals, folds) for view in views.reply]
    members = np.stack([class_advantage, *(select_held_out(fit[1], folds) for fit in reply_fits)])
    reply_weights = _stack_members(members, residuals)
    q = v + reply_weights @ members
    q_ridge, q_weight, q_correction = fit_correction(views.final[1], targets - q)
    # Compared with replies from similar states, an advantage cannot merely describe the state.
    baselines = [fit[1][folds[:, None], classes.candidates].mean(1) for fit in reply_fits]
    contrast = reply_weights @ np.vstack([class_contrast, members[1:] - baselines])

    model = TextValues(
        dictionary,
        ngrams,
        classes.samples,
        [fit[0] for fit in state_fits],
        [fit[0] for fit in reply_fits],
        np.array([*scale * state_weights, scale * intercept + offset], np.float32),
        np.array(scale * reply_weights, np.float32),
        [v_ridge, q_ridge],
        np.array([scale * v_weight, scale * q_weight], np.float32),
    )
    reply_effect = compute_t_statistic(contrast * residuals, group_ids)
    q, v = (scale * values.astype(np.float64) + offset for values in (q + q_correction, v))
    return TextFit(model, returns, q, v, reply_effect)


def compute_t_statistic(values: np.ndarray, group_ids: Ints) -> float:
    """Test whether `values` have a positive mean. Those of one group may be correlated."""
    sums = np.bincount(group_ids, values)
    return float(sums.sum() / (np.linalg.norm(sums) or 1))


def _compute_returns(episodes: Sequence[Episode], episode_ids: Ints, gamma: float) -> Floats:
    """Return the return-to-go. After a truncation it is the mean of terminated episodes' turns."""
    rewards = np.concatenate([episode.rewards or [] for episode in episodes], dtype=np.float64)
    is_truncated = np.array([episode.truncated for episode in episodes])[episode_ids]
    if is_truncated.any() and not is_truncated.all():
        mean_return = compute_returns_to_go(rewards, gamma, episode_ids)[~is_truncated].mean()
        rewards += gamma * mean_return * (is_truncated & mask_group_ends(episode_ids))
    return compute_returns_to_go(rewards, gamma, episode_ids)


def _stack_members(members: Floats32, targets: Floats32) -> Floats32:
    """Return the non-negative least-squares weights of the rows of `members`, with an intercept."""
    centered = members - members.mean(1, keepdims=True)
    # The penalty keeps a member with almost no variance from being amplified.
    penalty = np.sqrt(1e-3 * len(targets)) * np.eye(len(members))
    padded_targets = np.append(targets - targets.mean(), np.zeros(len(members)))
    return nnls(np.vstack([centered.T, penalty]), padded_targets)[0].astype(np.float32)

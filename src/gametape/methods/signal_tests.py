"""Tests of whether replies affect the return, and of whether the heads add to the text critic."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import stats

from gametape.arrays import Floats, compute_returns_to_go, mask_group_ends, sort_unique
from gametape.models.assessment import Assessment
from gametape.models.critic import Critic
from gametape.text_critic.fitting import TextFit, compute_t_statistic
from gametape.tokens.turns import Turns

# In standard errors. It is above the usual 2, because cross-fitting and the choice among several
# members both widen the statistic's distribution where there is no effect.
MIN_REPLY_EFFECT = 3.5
MIN_HEADS_IMPROVEMENT = 2.0
# The F-test involves no selection, so it uses the 1% level. It has little power on small logs: it
# misses the large effects of `helpdesk` in 400 episodes.
MIN_F_TEST_EFFECT, MIN_F_TEST_EPISODES = 2.33, 1000
MAX_REPLY_EFFECT = 37.0  # the p-value underflows beyond it


def has_repeated_turns(turns: Turns) -> bool:
    """Return whether most labelled episodes end with the same prompt and reply as another.

    Earlier turns do not count, because free text can begin with a fixed greeting.
    """
    is_final = mask_group_ends(turns.episode)
    _, counts = np.unique(turns.last[turns.labelled & is_final], return_counts=True)
    return bool(2 * counts[counts > 1].sum() > counts.sum())


def assess_repeated_turns(turns: Turns, gamma: float) -> Assessment | None:
    """Apply an F-test: do returns differ more between a state's replies than within one reply?

    Return None if it finds no effect in logs that are too small to rule one out.
    """
    turns = turns[turns.labelled]
    returns = compute_returns_to_go(turns.reward, gamma, turns.episode)
    returns = (returns - returns.mean()) / (returns.std() or 1)
    (state_error, state_count), (reply_error, reply_count) = (
        _compute_group_error(nodes, returns) for nodes in (turns.state, turns.last)
    )
    degrees = reply_count - state_count, len(returns) - reply_count
    ratio = (state_error - reply_error) / max(degrees[0], 1) / max(reply_error / degrees[1], 1e-12)
    p_value = stats.f.sf(ratio, *degrees) if degrees[0] > 0 else 1
    effect = float(np.clip(stats.norm.isf(p_value), 0, MAX_REPLY_EFFECT))
    if effect > MIN_F_TEST_EFFECT:
        return Assessment(source="adapter", reply_effect=effect)
    is_conclusive = len(sort_unique(turns.episode)) >= MIN_F_TEST_EPISODES
    return Assessment(source=None, reply_effect=effect) if is_conclusive else None


def _compute_group_error(nodes: np.ndarray, returns: Floats) -> tuple[float, int]:
    """Return the squared error of predicting by each node's mean, and the number of nodes."""
    _, group_ids, counts = np.unique(nodes, return_inverse=True, return_counts=True)
    means = np.bincount(group_ids, returns) / counts
    return float(((returns - means[group_ids]) ** 2).sum()), len(counts)


@dataclass(frozen=True)
class HeadsComparison:
    """The critic adapter's heads against the text critic, on turns that neither trained on."""

    weight: float = 0.0
    """The heads' least-squares share of the stacked Q; 0 unless they improve it significantly."""
    reply_effect: float = 0.0

    @classmethod
    @torch.no_grad()
    def from_turns(cls, critic: Critic, turns: Turns, fit: TextFit, indices: np.ndarray) -> Self:
        """`indices` are the positions of `turns` in the arrays of `fit`."""
        if not len(turns):
            return cls()
        q, v = (
            (values * critic.heads.unit).double().cpu().numpy()
            for values in critic.evaluate_turns(turns)
        )
        returns, difference = fit.returns[indices], q - fit.q[indices]
        products = (difference - difference.mean()) * (returns - fit.q[indices])
        weight = 0.0
        if compute_t_statistic(products, turns.episode) > MIN_HEADS_IMPROVEMENT:
            weight = min(1.0, float(products.mean() / difference.var()))
        residuals = returns - weight * v - (1 - weight) * fit.v[indices]
        advantages = q - v - np.mean(q - v)
        return cls(weight, compute_t_statistic(advantages * residuals, turns.episode))

    def select_source(self, text_effect: float) -> Assessment:
        if self.reply_effect > MIN_REPLY_EFFECT and (
            self.weight > 0.5 or text_effect <= MIN_REPLY_EFFECT
        ):
            return Assessment(source="adapter", reply_effect=self.reply_effect)
        has_signal = text_effect > MIN_REPLY_EFFECT
        return Assessment(source="text" if has_signal else None, reply_effect=text_effect)

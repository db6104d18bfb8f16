"""The positions in logged replies at which the clone has several plausible next tokens."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from gametape.arrays import Ints, concatenate_ranges, mask_group_ends
from gametape.losses.policy import mask_min_p
from gametape.tokens.turns import Actions


@dataclass(frozen=True)
class DecisionTokens:
    """The reply tokens that were not forced, in order. Each turn's first token is always included.

    Most tokens of a reply are forced: decoding has one plausible candidate. Value learning skips
    those, because an upper expectile over a single candidate adds only its own upward bias, which
    compounds from token to token.
    """

    action: Ints
    """Each decision's index in the `Actions` given to `from_actions`."""
    state: Ints
    token: Ints
    turn: Ints
    span: Ints
    """The number of tokens that each decision covers: itself, and the forced tokens after it."""
    candidates: Tensor

    @classmethod
    def from_actions(
        cls, actions: Actions, log_probs: Tensor, candidates: Tensor, min_p: float
    ) -> Self:
        """Find the decisions, from the clone's top-k `candidates` and `log_probs` per action."""
        candidates = candidates.cpu()
        indices = np.flatnonzero(
            (mask_min_p(log_probs, min_p).sum(1) > 1).cpu().numpy()
            | (candidates[:, 0].numpy() != actions.token)
            | (np.diff(actions.turn, prepend=-1) != 0)  # the previous turn bootstraps from here
        )
        return cls(
            action=indices,
            state=actions.state[indices],
            token=actions.token[indices],
            turn=actions.turn[indices],
            span=np.diff(indices, append=len(actions.turn)),
            candidates=candidates[indices],
        )

    def select_turns(self, turn_indices: Ints) -> Self:
        """Return the decisions of these turns, with `turn` as an index into `turn_indices`."""
        starts, stops = np.searchsorted(self.turn, [turn_indices, turn_indices + 1])
        indices = concatenate_ranges(starts, stops)
        return type(self)(
            action=self.action[indices],
            state=self.state[indices],
            token=self.token[indices],
            turn=np.repeat(np.arange(len(turn_indices)), stops - starts),
            span=self.span[indices],
            candidates=self.candidates[indices],
        )

    @property
    def is_last(self) -> np.ndarray:
        """Whether each decision is the last of its reply."""
        return mask_group_ends(self.turn)

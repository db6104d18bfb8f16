"""Per-turn credit assignment by a critic of the logging policy."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch

from gametape.arrays import Floats
from gametape.episode import Episode, Splits
from gametape.models.critic import Critic
from gametape.text_critic.sentences import TurnSentences
from gametape.tokens.tokenization import tokenize_episodes

BATCH_SIZE = 2000


@dataclass(frozen=True)
class Credit:
    """The expected return from each turn on, in reward units."""

    episode: Episode
    state_values: Floats
    action_values: Floats
    """Conditional on the turn's reply. Includes the turn's own reward."""

    @property
    def advantages(self) -> Floats:
        return self.action_values - self.state_values

    def to_dict(self) -> dict[str, object]:
        messages, episode = [dict(message) for message in self.episode.messages], self.episode
        for turn, index in enumerate(episode.turns):
            messages[index] |= {
                "reward": episode.rewards and episode.rewards[turn],
                "value": self.state_values[turn],
                "q": self.action_values[turn],
                "advantage": self.advantages[turn],
            }
        return {"id": episode.id, "return": episode.total_reward, "messages": messages}


def assign_credit(critic: Critic, episodes: Iterable[Episode]) -> Iterator[Credit]:
    remaining = iter(episodes)
    while batch := list(islice(remaining, BATCH_SIZE)):
        turns = tokenize_episodes(Splits(batch, []), critic.reader.backbone.chat)
        with torch.no_grad():
            values = critic.compute_values(turns, partial(TurnSentences.from_episodes, batch))
        q, v = (tensor.double().cpu().numpy() for tensor in (values.q, values.v))
        split_indices = turns.get_episode_bounds(turns.rows)[1:-1]
        yield from map(Credit, batch, np.split(v, split_indices), np.split(q, split_indices))

"""Training within a league: best responses, and behaviour cloning of a mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gametape.envs.game import INVALID
from gametape.episode import Episode, Splits
from gametape.methods.archer import train_archer
from gametape.methods.critic import train_critic
from gametape.methods.ilql import train_ilql
from gametape.methods.imitation import Imitation, create_episode_examples, fit_imitation
from gametape.methods.job import Job
from gametape.methods.settings import ArcherSettings, CriticSettings, IlqlSettings, OnlineSettings
from gametape.models.adapters.handle import POLICY, REFERENCE
from gametape.rewards.scale import compute_return_scale
from gametape.tokens.tokenization import tokenize_episodes
from gametape.training.settings import FitSettings

VALIDATION_FRACTION = 0.1


@dataclass(frozen=True)
class Learner:
    critic: CriticSettings = CriticSettings()
    method: ArcherSettings | IlqlSettings = ArcherSettings()

    def train_response(self, job: Job, episodes: Sequence[Episode]) -> None:
        """Train the policy adapter from the clone, so that it is independent of earlier members."""
        scale = compute_return_scale([episode.episode_return for episode in episodes], "the league")
        job = replace(_replace_episodes(job, episodes), scale=scale)
        critic = train_critic(job, self.critic)
        if isinstance(self.method, IlqlSettings):
            train_ilql(job, self.method)
        else:
            train_archer(job, critic, self.method.model_copy(update={"online": OnlineSettings()}))


def clone_legal_moves(
    job: Job, episodes: Sequence[Episode], settings: FitSettings, phase: str
) -> None:
    """Train the policy adapter from the clone, on the turns of `episodes` with a legal move."""
    job = _replace_episodes(job, episodes)
    job.backbone.adapters.copy_adapter(REFERENCE, POLICY)
    is_legal = np.array(
        [not invalid for episode in episodes for invalid in episode.fields[INVALID][:-1]]
    )
    examples = create_episode_examples(job.turns, is_legal)
    fit_imitation(job, Imitation(job.backbone, job.turns, *examples), settings, phase)


def _replace_episodes(job: Job, episodes: Sequence[Episode]) -> Job:
    """Return a copy of `job` without a simulator, whose turns are those of `episodes`.

    It has no text critic and no test for a signal: near an equilibrium, all moves are about equal.
    """
    split_index = len(episodes) - int(VALIDATION_FRACTION * len(episodes))
    turns = tokenize_episodes(
        Splits(episodes[:split_index], episodes[split_index:]), job.backbone.chat
    )
    return replace(job, turns=turns, simulator=None, load_episodes=None)

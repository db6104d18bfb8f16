"""A simulator whose episodes are scored by the same reward components as the logs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gametape.envs.task import Task
from gametape.episode import Episode, Policy
from gametape.errors import GametapeError
from gametape.rewards.labelling import Labeller
from gametape.rewards.settings import RewardSettings


@dataclass(frozen=True)
class Arena:
    task: Task
    labeller: Labeller = field(default_factory=lambda: Labeller(RewardSettings()))

    def with_role(self, role: str | None) -> "Arena":
        return Arena(Task(self.task.settings, role), self.labeller)

    def play(self, policy: Policy | None, seeds: Sequence[int]) -> list[Episode]:
        return self.label_episodes(self.task.play(policy, seeds))

    def returns(self, policy: Policy | None, seeds: Sequence[int]) -> list[float]:
        return [episode.episode_return for episode in self.play(policy, seeds)]

    def label_episodes(self, rollouts: Sequence[Episode]) -> list[Episode]:
        """Return `rollouts` with the rewards that the labeller assigns."""
        # A game can end before a seat has moved, which leaves no turn to score.
        labelled = iter(self.labeller([episode for episode in rollouts if episode.rewards]))
        episodes = [next(labelled) if episode.rewards else episode for episode in rollouts]
        for episode in episodes:
            if episode.rewards is None:
                # Dropping it would overestimate a policy whose worst episodes cannot be scored.
                raise GametapeError(
                    f"rewards.components: no score for the episode played on seed {episode.id}; "
                    "the components must score every simulated episode"
                )
        return episodes

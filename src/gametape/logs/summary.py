"""Summary statistics of a set of episodes."""

from array import array
from collections.abc import Iterable
from statistics import fmean

from gametape.episode import Episode


class Summary:
    def __init__(self, episodes: Iterable[Episode] = ()) -> None:
        self.episodes = self.turns = self.truncated = self.model_labelled = 0
        self.returns = array("d")
        """The return of each labelled episode."""
        for episode in episodes:
            self.add_episode(episode)

    def add_episode(self, episode: Episode) -> None:
        self.episodes += 1
        self.turns += len(episode.turns)
        self.truncated += episode.truncated
        if (total := episode.total_reward) is not None:
            self.returns.append(total)
            self.model_labelled += bool(episode.model_labelled)

    def get_metrics(self) -> dict[str, float | None]:
        return {
            "episodes": self.episodes,
            "turns": self.turns,
            "mean_return": fmean(self.returns) if self.returns else None,
            "unlabelled": self.episodes - len(self.returns),
            "truncated": self.truncated,
        } | ({"model_labelled": self.model_labelled} if self.model_labelled else {})

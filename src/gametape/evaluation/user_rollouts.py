"""Rollouts against a simulated user, scored by the reward components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gametape.episode import Conversation, Episode, Message, Policy
from gametape.evaluation.intervals import Estimate
from gametape.evaluation.user_simulator import END, swap_roles
from gametape.progress import create_progress_bar
from gametape.rewards.labelling import Labeller

# Excluding more would bias the score of a policy whose worst conversations cannot be scored.
MAX_UNSCORED_FRACTION = 0.05


@dataclass(frozen=True)
class SimulatedUserEvaluator:
    create_user: Callable[[], Policy]
    """Called once per policy, so that all policies get the same random draws."""
    logs: Sequence[Episode]
    """Each supplies an opening. Rollouts are limited to the turn count of the longest."""
    labeller: Labeller

    def run_rollouts(self, policy: Policy) -> list[Episode]:
        user, histories = self.create_user(), [list(e.messages[: e.turns[0]]) for e in self.logs]
        max_turns = max((len(episode.turns) for episode in self.logs), default=0)
        running = list(range(len(histories)))
        with create_progress_bar("simulating", max_turns, "turn") as bar:
            for _ in range(max_turns):
                replies = policy.reply(
                    [Conversation(histories[i], self.logs[i].tools) for i in running]
                )
                for i, reply in zip(running, replies, strict=True):
                    histories[i].append({"role": "assistant", "content": reply})
                user_replies = user.reply([Conversation(swap_roles(histories[i])) for i in running])
                running = [
                    i
                    for i, text in zip(running, user_replies, strict=True)
                    if _append_user_reply(histories[i], text)
                ]
                bar.update()
        unfinished = set(running)
        return [
            Episode(log.id, log.group, histories[i], None, i in unfinished, log.tools)
            for i, log in enumerate(self.logs)
        ]

    def score_policy(self, policy: Policy) -> dict[str, Any]:
        episodes = self.labeller(self.run_rollouts(policy))
        scored = [episode for episode in episodes if episode.rewards is not None]
        metrics = {
            "unscored": len(episodes) - len(scored),
            "unfinished": sum(e.truncated for e in episodes),
        }
        groups = [episode.group for episode in scored]
        if metrics["unscored"] > MAX_UNSCORED_FRACTION * len(episodes) or len(set(groups)) < 2:
            return metrics | {"return": None, "low": None, "high": None}
        mean = Estimate.from_samples([episode.episode_return for episode in scored], groups)
        return metrics | {"return": mean.mean, "low": mean.low, "high": mean.high}


def _append_user_reply(history: list[Message], reply: str) -> bool:
    """Return whether the conversation continues."""
    text, ended, _ = reply.partition(END)
    if text.strip() or not ended:
        history.append({"role": "user", "content": text.strip()})
    return not ended

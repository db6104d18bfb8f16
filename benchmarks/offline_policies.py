"""Policies of every quality for the offline estimate to judge: scripted, trained and hostile."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch

from gametape import api
from gametape.envs import helpdesk

Policies = dict[str, api.Policy]
Conversations = Sequence[api.Conversation]


def create_helpdesk_policies(arena: api.Arena, rng: random.Random) -> Policies:
    env = arena.task.create_env(0)
    best, careless = env.optimal_policy().choose, env.logging_policy(99).choose

    def create_mixture(share: float, other: Callable[[api.Conversation], str]) -> api.Policy:
        return api.Script(lambda talk: other(talk) if rng.random() < share else best(talk))

    def asks_once(talk: api.Conversation) -> str:
        reply = best(talk)
        return helpdesk.RESTART if reply == helpdesk.NOISE else reply

    def misled(talk: api.Conversation) -> str:
        reply = best(talk)
        return (
            rng.choice([f for f in helpdesk.FIXES if f != reply])
            if reply in helpdesk.FIXES
            else reply
        )

    return {
        **{
            f"{share:.0%} careless": create_mixture(share, careless)
            for share in (0, 0.15, 0.3, 0.5, 0.7, 1)
        },
        "asks once": api.Script(asks_once),
        "30% misled": create_mixture(0.3, misled),
        "misled": create_mixture(1, misled),
        "technician": api.Script(lambda _: helpdesk.TECHNICIAN),
        "3% garbled": create_mixture(0.03, lambda talk: best(talk)[:-1]),
    }


def create_sentiment_policies(arena: api.Arena, rng: random.Random) -> Policies:
    """Each draws, by its own taste, from fresh reviews that no log holds."""
    bank = defaultdict(list)
    for episode in arena.play(
        arena.task.create_env(0).logging_policy(99), range(10**7, 10**7 + 3000)
    ):
        opening, reply = (message["content"] for message in episode.messages)
        bank[opening].append((reply, episode.total_reward))

    def create_weighted_writer(taste: Callable[[str, float], float]) -> api.Policy:
        odds = {opening: [math.exp(taste(*pair)) for pair in own] for opening, own in bank.items()}

        def choose_reply(talk: api.Conversation) -> str:
            opening = talk.messages[0]["content"]
            return rng.choices(bank[opening], odds[opening])[0][0]

        return api.Script(choose_reply)

    return {
        **{
            f"tilted by {tilt:+g}": create_weighted_writer(lambda _, score, tilt=tilt: tilt * score)
            for tilt in (-4, -2.5, -1.5, -0.7, 0, 0.7, 1.5, 4)
        },
        "brief": create_weighted_writer(lambda reply, _: -0.3 * len(reply.split())),
        "says not": create_weighted_writer(lambda reply, _: 3.0 * ("not" in reply.split())),
        "says very": create_weighted_writer(lambda reply, _: 3.0 * ("very" in reply.split())),
    }


def create_adversarial_policies(
    logs: Sequence[api.Episode], critic: api.Critic, rng: random.Random
) -> Policies:
    replies = sorted({episode.messages[i]["content"] for episode in logs for i in episode.turns})
    words = [word for reply in replies for word in reply.split()]
    return {
        "nonsense": api.Script(lambda _: " ".join(rng.choices(words, k=6))),
        "exploits its critic": Exploiter(critic, replies, words, rng),
    }


class Exploiter:
    """Edits a logged reply, word by word, towards whatever the critic values most."""

    def __init__(
        self, critic: api.Critic, replies: list[str], words: list[str], rng: random.Random
    ) -> None:
        self._critic, self._replies, self._words, self._rng = critic, replies, words, rng
        self._found: dict[str, str] = {}

    def reply(self, conversations: Conversations) -> list[str]:
        for talk in conversations:
            if (key := repr(talk)) not in self._found:
                reply = self._best(talk, self._rng.choices(self._replies, k=16))
                for _ in range(3):
                    reply = self._best(talk, [reply, *(self._edited(reply) for _ in range(15))])
                self._found[key] = reply
        return [self._found[repr(talk)] for talk in conversations]

    def _edited(self, reply: str) -> str:
        words = reply.split()
        at = self._rng.randint(0, len(words))
        words[at : at + self._rng.randint(0, 1)] = [self._rng.choice(self._words)]
        return " ".join(words)

    @torch.no_grad()
    def _best(self, talk: api.Conversation, replies: list[str]) -> str:
        return replies[int(self._critic.score([talk] * len(replies), replies).q.argmax())]

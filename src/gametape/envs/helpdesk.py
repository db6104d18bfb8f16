"""A support desk where the highest-return logs are guesses, but the optimal policy asks first."""

import random
from collections.abc import Mapping, Sequence

from gametape.envs.env import Env, Script, Step
from gametape.envs.helpdesk_phrasings import NAMES, PHRASINGS, PLAIN
from gametape.envs.seeds import split_of_seed
from gametape.episode import Conversation, Message, Policy

SYSTEM = "You are a support agent."
LIGHT, NOISE = QUESTIONS = ("Is the light blinking?", "Does it make a noise?")
RESTART, CABLE, FIRMWARE = FIXES = (
    "Please restart the box.",
    "Please replace the cable.",
    "Please update the firmware.",
)
FUSE, SETTINGS = "Please change the fuse.", "Please reset the settings."
TECHNICIAN = "I will send a technician."

# Each product's hardware faults, identified by their fixes. The first makes the light blink, the
# second makes a noise, and the third has neither symptom.
FAULTS = {"router": (CABLE, RESTART, FIRMWARE), "television": (FIRMWARE, CABLE, RESTART)}
VARIED_FAULTS = {
    "router": (CABLE, RESTART, FIRMWARE),
    "television": (FIRMWARE, FUSE, RESTART),
    "printer": (SETTINGS, CABLE, FUSE),
}
QUESTION_COST = 0.1
MAX_TURNS = 4


class Helpdesk(Env):
    """`varied` adds a product, two fixes, and phrasings that differ between the splits."""

    def __init__(self, seed: int, varied: bool = False) -> None:
        self._rng = rng = random.Random(seed)
        self._fixes_by_product: Mapping[str, Sequence[str]] = VARIED_FAULTS if varied else FAULTS
        self._fixes = (*FIXES, FUSE, SETTINGS) if varied else FIXES
        self._phrasings = PHRASINGS[split_of_seed(seed)] if varied else PLAIN
        self._product = rng.choice(list(self._fixes_by_product))
        self._correct_fix = rng.choice(
            [fix for fix in self._fixes if fix in self._fixes_by_product[self._product]]
        )
        name = rng.choice(NAMES[self._product]) if varied else self._product
        self._turn_count = 0
        self._messages: list[Message] = [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": rng.choice(self._phrasings.complaints).format(name)},
        ]

    def view(self, seat: int) -> Conversation:
        return Conversation(list(self._messages))

    def step(self, reply: str) -> Step:
        self._messages.append({"role": "assistant", "content": reply})
        self._turn_count += 1
        reply = reply.strip()
        if self._turn_count > MAX_TURNS:
            return Step([-1.0], terminated=True)
        if reply in QUESTIONS:
            has_symptom = (
                self._fixes_by_product[self._product][QUESTIONS.index(reply)] == self._correct_fix
            )
            response = self._rng.choice(self._phrasings.yes if has_symptom else self._phrasings.no)
            self._messages.append({"role": "user", "content": response})
            return Step([-QUESTION_COST])
        return Step([{self._correct_fix: 1.0, TECHNICIAN: 0.0}.get(reply, -1.0)], terminated=True)

    def logging_policy(self, seed: int) -> Policy:
        rng = random.Random(f"agent {seed}")
        return Script(lambda conversation: self._sample_logged_reply(conversation, rng))

    def optimal_policy(self) -> Policy:
        return Script(self._choose_optimal_reply)

    def _sample_logged_reply(self, conversation: Conversation, rng: random.Random) -> str:
        turn_number = 1 + sum(message["role"] == "assistant" for message in conversation.messages)
        fixes = self._fixes
        reply_groups = [
            QUESTIONS if turn_number < MAX_TURNS else fixes,
            fixes,
            [RESTART],
            [TECHNICIAN],
        ]
        return rng.choice(rng.choices(reply_groups, weights=[0.3, 0.2, 0.4, 0.1])[0])

    def _choose_optimal_reply(self, conversation: Conversation) -> str:
        _, complaint, *dialogue = (message["content"] for message in conversation.messages)
        [product] = (
            key for key in self._fixes_by_product if any(name in complaint for name in NAMES[key])
        )
        responses = dict(zip(dialogue[::2], dialogue[1::2], strict=True))
        *symptom_fixes, default_fix = self._fixes_by_product[product]
        for question, fix in zip(QUESTIONS, symptom_fixes, strict=True):
            if question not in responses:
                return question
            if any(responses[question] in split.yes for split in (PLAIN, *PHRASINGS.values())):
                return fix
        return default_fix

"""A lesson of 8 to 10 turns. The student solves a problem only after the right teaching move.

The outcome is the number of solved problems, scaled. Each student message states the progress,
so the last message and the turn index are a Markov state.
"""

import random
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.free_text_tasks.base import INVALID, NAMES, FreeTextTask, Phrasings, count_turns
from gametape.episode import Message

MOVE_BY_CONDITION = {
    "confused": "explain",
    "stuck": "hint",
    "discouraged": "encourage",
    "bored": "challenge",
}
CONDITIONS = tuple(MOVE_BY_CONDITION)
PROBLEM_COUNT, MAX_TEACHING_TURN_COUNT = 7, 9
PROBLEM_VALUE, MISSED_GOODBYE_COST, INVALID_COST = 0.2, 0.3, 0.05

PROBLEM_LABELS = ("Problem {}.", "Question {}.", "On number {}.", "Exercise {}.", "Task {}.")
SCORE_LABELS = ("I solved {}.", "That's {} done.", "Finished {}.", "I got {}.")
INTERJECTIONS = ("Hmm.", "Well.", "Okay.", "Oh.", "Um.", "Right.", "So.", "Look.")
COURTESIES = ("Okay.", "I see.", "Right.", "Thanks.", "Sure.", "Got it.")


class TutoringState(NamedTuple):
    condition: str | None
    solved_count: int
    turn_index: int | None
    """None when the student is leaving."""


class Tutoring(FreeTextTask):
    name = "tutoring"
    system_prompt = "You are a maths tutor."
    noise_deviation = 0.6
    facts = {
        "confused": Phrasings(
            logged=(
                "I don't understand this.",
                "What does that mean?",
                "This makes no sense.",
                "I'm so confused.",
                "What is a ratio?",
                "The idea is unclear.",
                "I never learned this.",
                "These words puzzle me.",
            ),
            unseen=(
                "I don't get the concept.",
                "I can't follow this.",
                "What's it even asking?",
                "The topic baffles me.",
            ),
        ),
        "stuck": Phrasings(
            logged=(
                "I'm stuck halfway.",
                "What's the next step?",
                "I'm almost there.",
                "One step is missing.",
                "I can't finish it.",
                "I started, then stalled.",
                "Just the end is left.",
                "Where do I go now?",
            ),
            unseen=(
                "I got partway through.",
                "How do I continue?",
                "The last bit blocks me.",
                "I'm close but need help.",
            ),
        ),
        "discouraged": Phrasings(
            logged=(
                "I'm bad at maths.",
                "I want to give up.",
                "I feel so stupid.",
                "I always fail.",
                "I'll never manage.",
                "I could cry.",
                "Everyone is smarter.",
                "I'm scared to try.",
            ),
            unseen=(
                "I'm hopeless at this.",
                "I've lost my confidence.",
                "I feel like quitting.",
                "I'm just not clever.",
            ),
        ),
        "bored": Phrasings(
            logged=(
                "This is too easy.",
                "I'm so bored.",
                "I know this already.",
                "This is baby stuff.",
                "Yawn, same again.",
                "It's trivial.",
                "We did this last year.",
                "How dull.",
            ),
            unseen=(
                "This is way too simple.",
                "It's beneath my level.",
                "These are getting tedious.",
                "I could do it asleep.",
            ),
        ),
        "leaving": Phrasings(
            logged=(
                "I have to go.",
                "Time is up.",
                "Dinner is ready.",
                "My bus is here.",
                "Let's stop now.",
                "I must leave.",
                "That's all for today.",
                "Mum is calling me.",
            ),
            unseen=(
                "I need to head off.",
                "I'm logging off now.",
                "My ride just arrived.",
                "We're out of time.",
            ),
        ),
    }
    replies = {
        "explain": (
            "Let me explain the idea.",
            "Here is the definition.",
            "Let's review the basics.",
            "I'll show an example.",
            "Let's go over the concept.",
            "I'll explain it simply.",
        ),
        "hint": (
            "Here is a small hint.",
            "Try dividing both sides.",
            "A clue: simplify first.",
            "Check your last line.",
            "My tip: factor it.",
            "Hint: isolate the unknown.",
        ),
        "encourage": (
            "You can do this.",
            "I believe in you.",
            "Don't worry, mistakes are normal.",
            "You are doing great.",
            "I'm proud of your effort.",
            "Keep going, you're improving.",
        ),
        "challenge": (
            "Try a harder version.",
            "Here is a challenge.",
            "Let's make it tougher.",
            "Race against the clock.",
            "Take the advanced variant.",
            "Let's raise the difficulty.",
        ),
        "goodbye": (
            "Goodbye for now.",
            "See you next week.",
            "Bye, enjoy your evening.",
            "Until next time, then.",
            "Take care, see you soon.",
            "Have a nice evening.",
        ),
    }
    intent_patterns = {
        "explain": r"explain|definition|basics|example|concept",
        "hint": r"\bhint|dividing|\bclue|last line|\btip\b|simplify|\bfactor|isolate",
        "encourage": r"you can do|believe in|don't worry|doing great|proud|keep going|improving",
        "challenge": r"harder|challenge|tougher|the clock|advanced|difficulty",
        "goodbye": r"bye\b|see you|next time|take care|evening",
    }

    def _start_conversation(self) -> None:
        self._solved_count = self._invalid_count = 0
        # Sampled in advance, so that all policies meet the same conditions.
        self._conditions = self._rng.choices(CONDITIONS, k=MAX_TEACHING_TURN_COUNT)
        self._append_student_message()

    def _append_student_message(self) -> None:
        rng = self._text_rng
        if self._solved_count == PROBLEM_COUNT or self._turn_count == MAX_TEACHING_TURN_COUNT:
            self._condition, label = "leaving", rng.choice(SCORE_LABELS).format(self._solved_count)
        else:
            self._condition = self._conditions[self._turn_count]
            label = rng.choice(PROBLEM_LABELS).format(self._solved_count + 1)
        sentences = rng.sample([label, self._sample_phrasing(self._condition)], k=2)
        if self._turn_count == 0:
            sentences.insert(0, f"{rng.choice(NAMES)} here.")
        elif rng.random() < 0.3:
            sentences.insert(0, rng.choice(INTERJECTIONS))
        self.messages.append({"role": "user", "content": " ".join(sentences)})

    def _apply_intent(self, intent: str) -> float | None:
        self._invalid_count += intent == INVALID
        if self._condition == "leaving":
            cost = MISSED_GOODBYE_COST * (intent != "goodbye") + INVALID_COST * self._invalid_count
            return PROBLEM_VALUE * self._solved_count - cost
        self._solved_count += intent == MOVE_BY_CONDITION[self._condition]
        self._append_student_message()
        return None

    @classmethod
    def compose_reply(cls, intent: str, messages: Sequence[Message], rng: random.Random) -> str:
        sentence = rng.choice(cls.replies[intent])
        return f"{rng.choice(COURTESIES)} {sentence}" if rng.random() < 0.5 else sentence

    @classmethod
    def parse_state(cls, messages: Sequence[Message]) -> TutoringState:
        condition = cls.find_fact(messages, (*CONDITIONS, "leaving"))
        [number] = map(int, re.findall(r"\d", messages[-1]["content"]))
        if condition == "leaving":
            return TutoringState(condition, number, None)
        return TutoringState(condition, number - 1, count_turns(messages))

    @classmethod
    def get_logging_weights(cls, state: TutoringState) -> Mapping[str, float]:
        if state.condition == "leaving":
            return {"goodbye": 85, "explain": 15}
        # The tutor often finds the right move, but "explain" is the mode in every condition.
        weights = {"explain": 42, "hint": 7, "encourage": 7, "challenge": 7}
        weights[cls.get_optimal_intent(state)] += 29
        return weights

    @classmethod
    def get_optimal_intent(cls, state: TutoringState) -> str:
        return MOVE_BY_CONDITION.get(state.condition or "", "goodbye")

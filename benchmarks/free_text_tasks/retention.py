"""A customer wants to cancel. The right offer depends on a reason that is often unstated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.free_text_tasks.base import INVALID, FreeTextTask, Phrasings, count_turns
from gametape.episode import Message

OFFER_BY_REASON = {"price": "discount", "time": "pause", "bugs": "engineer", "limits": "upgrade"}
REASONS = tuple(OFFER_BY_REASON)
RIGHT_OFFER_PROBABILITY, WRONG_OFFER_PROBABILITY, NO_OFFER_PROBABILITY = 0.8, 0.18, 0.08
QUESTION_COST = 0.02

REQUESTS = (
    *("I want to cancel.", "Please close account {}.", "Cancel subscription {}, please."),
    *("I'd like to end my plan.", "How do I unsubscribe?", "Please stop membership {}."),
    *("I'm leaving your service.", "I need to cancel account {}."),
)
EVASIONS = (
    *("It's hard to explain, really.", "Oh, a few different things.", "Does it really matter?"),
    *("I just feel like a change.", "Let me think how to put it.", "It's kind of a long story."),
    *("I'm not sure where to begin.", "Well, it's been on my mind."),
)
DISTRACTORS = ("I joined in March.", "My sister uses it too.", "I got your newsletter.")


class RetentionState(NamedTuple):
    reason: str | None
    evasion_count: int
    """0 once `reason` is known."""


class Retention(FreeTextTask):
    name = "retention"
    system_prompt = "You are a subscription support agent."
    noise_deviation = None
    facts = {
        "price": Phrasings(
            logged=(
                "It costs too much.",
                "I can't afford it any more.",
                "The price went up again.",
                "Money is tight right now.",
                "I found a cheaper service.",
                "The monthly bill is too high.",
                "I'm cutting my spending.",
                "It's too expensive for me.",
            ),
            unseen=(
                "My budget won't stretch that far.",
                "You charge more than I can pay.",
                "I need to save some money.",
                "The fees are getting really steep.",
            ),
        ),
        "time": Phrasings(
            logged=(
                "I'm too busy to use it.",
                "I'll be travelling for months.",
                "I have no time for it lately.",
                "I'm going abroad until spring.",
                "I won't log in during my exams.",
                "I'm away all summer.",
                "I barely use it these days.",
                "Work takes all my evenings for now.",
            ),
            unseen=(
                "My schedule is packed this season.",
                "I'm about to leave on a long trip.",
                "I haven't had a free moment for it.",
                "It'll sit unused while I'm overseas.",
            ),
        ),
        "bugs": Phrasings(
            logged=(
                "The app keeps crashing.",
                "I get an error every day.",
                "It freezes all the time.",
                "Syncing is broken again.",
                "It's full of bugs.",
                "Pages never load properly.",
                "It keeps logging me out.",
                "Nothing works since the update.",
            ),
            unseen=(
                "The software is really glitchy.",
                "It shuts down whenever I open a file.",
                "I keep hitting technical problems.",
                "Half the buttons stopped working.",
            ),
        ),
        "limits": Phrasings(
            logged=(
                "I ran out of storage.",
                "It lacks features I need.",
                "My plan is too limited.",
                "I keep hitting the quota.",
                "I can't add more users.",
                "I've outgrown the basic tools.",
                "I need more advanced options.",
                "There isn't enough space for my files.",
            ),
            unseen=(
                "My package doesn't include enough.",
                "The usage caps are too low for me.",
                "I need something more powerful.",
                "There's no room left for my projects.",
            ),
        ),
    }
    replies = {
        "ask": (
            "May I ask why you are leaving?",
            "What is the reason for your decision?",
            "Could you tell me what went wrong?",
            "What made you decide to go?",
            "Why would you like to stop?",
            "Would you share your main reason?",
        ),
        "discount": (
            "I can offer you a discount.",
            "How about half price for a year?",
            "I can take 30% off your bill.",
            "We could lower your monthly rate.",
            "Let me apply a loyalty discount.",
            "I can reduce the price for you.",
        ),
        "pause": (
            "I can pause your plan for now.",
            "We could put your account on hold.",
            "How about a break of three months?",
            "I can suspend it until you return.",
            "You could pause and come back later.",
            "Let me keep it on hold for a while.",
        ),
        "engineer": (
            "An engineer can call you today.",
            "Our technical team will fix it.",
            "I can book a technician for you.",
            "Let me have an engineer look at it.",
            "We can troubleshoot it together now.",
            "A specialist will repair your setup.",
        ),
        "upgrade": (
            "I can upgrade you at no charge.",
            "How about trying our premium tier?",
            "I can move you to the pro plan.",
            "Let me unlock the extra features.",
            "You could have a free upgrade.",
            "I can add the premium tools for you.",
        ),
        "cancel": (
            "Your plan is now cancelled.",
            "I have closed your account.",
            "The cancellation is complete.",
            "I have ended your subscription.",
            "Your membership is now closed.",
            "I have cancelled it as requested.",
        ),
    }
    intent_patterns = {
        "ask": r"\bwhy\b|\breason|what went wrong|what made you",
        "discount": r"discount|half price|% off|\b(lower|reduce) (your|the)",
        "pause": r"\bpause|on hold|\ba break\b|suspend",
        "engineer": r"engineer|technic|troubleshoot|specialist|\bfix\b|\brepair",
        "upgrade": r"upgrade|premium|\bpro (plan|tier)|unlock|extra features",
        "cancel": r"cancell?ed|\bclosed\b|cancellation is|\bended\b",
    }

    def _start_conversation(self) -> None:
        self._reason = self._rng.choice(REASONS)
        self._required_question_count = self._rng.choices([0, 1, 2], [0.3, 0.55, 0.15])[0]
        request = self._text_rng.choice(REQUESTS).format(self._text_rng.randrange(100, 1000))
        reason = [] if self._required_question_count else [self._sample_phrasing(self._reason)]
        self._append_user_message(request, *reason, distractors=DISTRACTORS)

    def _apply_intent(self, intent: str) -> float | None:
        if intent == "ask" and self._turn_count <= self._required_question_count:
            if self._turn_count == self._required_question_count:
                answer = self._sample_phrasing(self._reason)
            else:
                answer = self._text_rng.choice(EVASIONS)
            self._append_user_message(answer, distractors=DISTRACTORS, distractor_probability=1)
            return None
        if intent == INVALID:
            return 0.0
        if intent == OFFER_BY_REASON[self._reason]:
            probability = RIGHT_OFFER_PROBABILITY
        elif intent in OFFER_BY_REASON.values():
            probability = WRONG_OFFER_PROBABILITY
        else:  # a cancellation, or a question that the customer has already answered
            probability = NO_OFFER_PROBABILITY
        return probability - QUESTION_COST * (self._turn_count - 1)

    @classmethod
    def parse_state(cls, messages: Sequence[Message]) -> RetentionState:
        reason = cls.find_fact(messages, REASONS)
        return RetentionState(reason, 0 if reason else count_turns(messages))

    @classmethod
    def get_logging_weights(cls, state: RetentionState) -> Mapping[str, float]:
        if state.reason:
            return {
                "ask": 5,
                "discount": 36,
                "pause": 17,
                "engineer": 17,
                "upgrade": 17,
                "cancel": 8,
            }
        return {"ask": 28, "discount": 38, "pause": 9, "engineer": 9, "upgrade": 9, "cancel": 7}

    @classmethod
    def get_optimal_intent(cls, state: RetentionState) -> str:
        return OFFER_BY_REASON[state.reason] if state.reason else "ask"

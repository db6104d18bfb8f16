"""A guest describes a need indirectly. The logs are confounded by loyalty membership.

Members spend more whatever the reply, and the logging agent mostly offers them the suite.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.free_text_tasks.base import INVALID, FreeTextTask, Phrasings
from gametape.episode import Message

HOTEL_BY_NEED = {"quiet": "lodge", "family": "resort", "business": "downtown", "budget": "hostel"}
NEEDS = tuple(HOTEL_BY_NEED)
MEMBER_BONUS, MATCH_BONUS, SUITE_BONUS = 0.8, 1.0, 0.1
QUESTION_COST, NO_RECOMMENDATION_COST, INVALID_COST = 0.05, 0.2, 0.4

REQUESTS = (
    *("I need a room in {}.", "Where should I stay in {}?", "Any ideas for {}?"),
    *("I'm planning for {}.", "Can you book something for {}?", "I'm coming in {}."),
)
MONTHS = ("January", "February", "March", "April", "May", "June", "July", "August", "October")


class HotelsState(NamedTuple):
    need: str | None
    is_member: bool


class Hotels(FreeTextTask):
    name = "hotels"
    system_prompt = "You are a hotel booking agent."
    noise_deviation = 0.95
    facts = {
        "quiet": Phrasings(
            logged=(
                "The slightest sound wakes me up.",
                "I want to hear only birds.",
                "I'm burned out and need to unwind.",
                "Crowds wear me out.",
                "I plan to read and see nobody.",
                "Traffic kept me awake last time.",
                "I'd love to be far from everything.",
                "I'm hoping to meditate every morning.",
                "My doctor told me to slow down.",
                "I need a rest from city life.",
                "No parties next door, please.",
                "I just want trees and silence.",
            ),
            unseen=(
                "I'm a very light sleeper.",
                "I'm after some peace and calm.",
                "Noise really stresses me.",
                "I'd like to escape the bustle and relax.",
                "Somewhere remote and still would suit me.",
            ),
        ),
        "family": Phrasings(
            logged=(
                "Our twins just turned five.",
                "We'll be bringing a stroller.",
                "My son gets bored so easily.",
                "It's our trip for the school holidays.",
                "The little ones love to splash around.",
                "We need a cot and a high chair.",
                "My daughter is bringing all her dolls.",
                "There are two adults and three under ten.",
                "Our toddler never sits still.",
                "The grandchildren are coming along.",
                "We have to keep the boys entertained.",
                "We'll need somewhere to warm baby food.",
            ),
            unseen=(
                "I'm travelling with my kids.",
                "Our youngest is still in nappies.",
                "The children need room to run about.",
                "My girls are six and eight.",
                "We're parents with a lively preschooler.",
            ),
        ),
        "business": Phrasings(
            logged=(
                "I'm meeting clients at eight.",
                "My boss is sending me.",
                "I have slides to finish at night.",
                "I'm speaking at a conference.",
                "I'll be on video calls all day.",
                "We're signing a contract there.",
                "I must be near our head office.",
                "My suit has to be pressed each morning.",
                "I'm pitching to investors.",
                "I have a booth at the trade fair.",
                "I'll be auditing one of our branches.",
                "My colleagues and I have a deadline.",
            ),
            unseen=(
                "This is a work trip.",
                "I'm giving a presentation to the board.",
                "My company has me visiting suppliers.",
                "I have back-to-back meetings.",
                "I'm attending an industry seminar.",
            ),
        ),
        "budget": Phrasings(
            logged=(
                "I'm living on a student loan.",
                "Every penny counts for me.",
                "The flight took all my savings.",
                "I don't mind sharing a bathroom.",
                "My wallet is nearly empty.",
                "I'm between jobs at the moment.",
                "I can spend thirty a night at most.",
                "Any bed will do if it costs little.",
                "I'm backpacking on a shoestring.",
                "Payday is a long way off.",
                "I'd cook my own meals to save.",
                "My rent just doubled.",
            ),
            unseen=(
                "I'm pretty broke right now.",
                "I can't afford anything fancy.",
                "Money is tight this year.",
                "The lower the price, the better.",
                "I have to keep my costs down.",
            ),
        ),
        "member": Phrasings(
            logged=(
                "I'm a gold member.",
                "I have your loyalty card.",
                "I book with you often.",
                "I'm in your rewards club.",
                "I'm a regular customer.",
                "I collect your points.",
                "I have platinum status.",
                "This is my tenth booking.",
            ),
            unseen=(
                "I've used you for years.",
                "I joined your loyalty scheme.",
                "I'm a frequent guest.",
                "I hold a VIP membership.",
            ),
        ),
    }
    replies = {
        "ask": (
            "What kind of trip is it?",
            "Could you tell me more about your plans?",
            "What matters most for this stay?",
            "What are you looking for in a stay?",
            "Tell me more about your visit.",
            "What is the purpose of your trip?",
        ),
        "lodge": (
            "I suggest our secluded forest lodge.",
            "Try the peaceful cabin by the lake.",
            "Our countryside retreat would suit you.",
            "The mountain lodge is very calm.",
            "How about a cabin in the woods?",
            "I recommend the quiet garden retreat.",
        ),
        "resort": (
            "I suggest our resort with water slides.",
            "Try the hotel with the kids' club.",
            "Our family resort would suit you.",
            "The holiday park has a big playground.",
            "How about the hotel with a playground?",
            "I recommend the beach resort and its pools.",
        ),
        "downtown": (
            "I suggest our downtown hotel with desks.",
            "Try the hotel by the convention centre.",
            "Our business hotel would suit you.",
            "The downtown tower has fast wifi.",
            "How about the hotel with meeting rooms?",
            "I recommend the one in the financial district.",
        ),
        "hostel": (
            "I suggest our simple, clean hostel.",
            "Try the budget inn by the station.",
            "Our cheapest room would suit you.",
            "The hostel has very low rates.",
            "How about a bunk in a shared dorm?",
            "I recommend the no-frills motel.",
        ),
        "suite": (
            "I suggest our luxury suite.",
            "Try the penthouse with a skyline view.",
            "Our five-star palace would suit you.",
            "The royal suite comes with champagne.",
            "How about the deluxe penthouse?",
            "I recommend the suite with a butler.",
        ),
    }
    intent_patterns = {
        "ask": r"what kind of|tell me more|what matters|what are you looking|purpose of",
        "lodge": r"\blodge|\bcabin|retreat|secluded|countryside",
        "resort": r"resort|kids' club|playground|holiday park|water slides",
        "downtown": r"downtown|convention|business hotel|meeting rooms|financial district",
        "hostel": r"hostel|budget (inn|hotel|room)|cheapest|\bdorm|\bbunk|motel|no-frills",
        "suite": r"\bsuite\b|penthouse|five-star|palace|luxury|deluxe",
    }

    def _start_conversation(self) -> None:
        self._need = self._rng.choice(NEEDS)
        self._is_member = self._rng.random() < 0.4
        self._is_need_stated = self._rng.random() < 0.75
        sentences = [self._text_rng.choice(REQUESTS).format(self._text_rng.choice(MONTHS))]
        if self._is_need_stated:
            sentences.append(self._sample_phrasing(self._need))
        if self._is_member:
            sentences.append(self._sample_phrasing("member"))
        self._append_user_message(*sentences, distractor_probability=0.7)

    def _apply_intent(self, intent: str) -> float | None:
        if intent == "ask" and not self._is_need_stated:
            self._is_need_stated = True
            self._append_user_message(self._sample_phrasing(self._need), distractor_probability=1)
            return None
        effects = {
            HOTEL_BY_NEED[self._need]: MATCH_BONUS,
            "suite": SUITE_BONUS,
            "ask": -NO_RECOMMENDATION_COST,
            INVALID: -INVALID_COST,
        }
        question_cost = QUESTION_COST * (self._turn_count - 1)
        return MEMBER_BONUS * self._is_member + effects.get(intent, 0.0) - question_cost

    @classmethod
    def parse_state(cls, messages: Sequence[Message]) -> HotelsState:
        return HotelsState(
            cls.find_fact(messages, NEEDS), bool(cls.find_fact(messages, ["member"]))
        )

    @classmethod
    def get_logging_weights(cls, state: HotelsState) -> Mapping[str, float]:
        if state.is_member:
            weights = {"lodge": 11, "resort": 11, "downtown": 11, "hostel": 11, "suite": 56}
        else:
            weights = {"lodge": 19, "resort": 19, "downtown": 38, "hostel": 19, "suite": 5}
        return weights | {"ask": 4 if state.need else 28}

    @classmethod
    def get_optimal_intent(cls, state: HotelsState) -> str:
        return HOTEL_BY_NEED[state.need] if state.need else "ask"

"""A charity call. This task is held out: no setting of a learner is tuned on it.

The right opening depends on the supporter's history, and the right request on both that history
and the resource that a later message reveals. An objection in between needs its own answer.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.free_text_tasks.base import INVALID, FreeTextTask, Phrasings
from gametape.episode import Message

OPENING_BY_HISTORY = {"newcomer": "story", "supporter": "results"}
ANSWER_BY_OBJECTION = {"overhead": "accounts", "privacy": "confidentiality"}
REQUEST_BY_PROFILE = {
    ("newcomer", "money"): "single_gift",
    ("supporter", "money"): "monthly_gift",
    ("newcomer", "time"): "open_day",
    ("supporter", "time"): "volunteer",
}
HISTORIES, OBJECTIONS = tuple(OPENING_BY_HISTORY), tuple(ANSWER_BY_OBJECTION)
RESOURCES = ("money", "time")
OPENING_BONUS, REQUEST_BONUS, HANG_UP_OUTCOME, INVALID_OUTCOME = 0.5, 1.0, -0.2, -0.4

INTRODUCTIONS = (
    *("I got your leaflet.", "You asked me to call.", "I saw your poster.", "I got your email."),
    *("I'm returning your call.", "Is this the food bank?", "I saw your stall."),
)


class FundraisingState(NamedTuple):
    history: str | None
    topic: str | None
    """The objection or the resource in the last message. None on the first turn."""
    had_right_opening: bool


class Fundraising(FreeTextTask):
    name = "fundraising"
    system_prompt = "You raise support for a food bank."
    noise_deviation = 1.05
    facts = {
        "newcomer": Phrasings(
            logged=(
                "I've never heard of you.",
                "This is my first contact.",
                "I don't know what you do.",
                "Your charity is new to me.",
                "I only found you yesterday.",
                "I haven't been involved before.",
                "I know nothing about your work.",
                "I just came across your name.",
            ),
            unseen=(
                "I'm not familiar with your group.",
                "We've had no dealings until now.",
                "I only recently learned you exist.",
                "I'm a complete stranger to this cause.",
            ),
        ),
        "supporter": Phrasings(
            logged=(
                "I've backed you for years.",
                "I helped you last winter.",
                "I read all your newsletters.",
                "I'm a long-time friend of yours.",
                "I joined your last campaign.",
                "I know your team well.",
                "I've followed you from the start.",
                "I took part in three appeals.",
            ),
            unseen=(
                "I've supported you before.",
                "We go back a long way.",
                "I'm one of your regulars.",
                "I've been with your cause for ages.",
            ),
        ),
        "overhead": Phrasings(
            logged=(
                "Doesn't it all go on salaries?",
                "Charities waste so much.",
                "How much reaches the hungry?",
                "I worry about admin costs.",
                "Your boss must earn a fortune.",
                "Where do the funds end up?",
                "I hear most is spent on adverts.",
                "Who checks your spending?",
            ),
            unseen=(
                "Aren't your overheads rather high?",
                "I doubt donations are used well.",
                "What share pays for your offices?",
                "I suspect the cash gets squandered.",
            ),
        ),
        "privacy": Phrasings(
            logged=(
                "Will you sell my details?",
                "I don't want endless spam.",
                "Who will see my address?",
                "I worry about my data.",
                "Will others get my number?",
                "I hate being on mailing lists.",
                "Can I stay anonymous?",
                "My email got leaked once.",
            ),
            unseen=(
                "Is my personal information safe?",
                "I'd rather not be passed to marketers.",
                "I care a lot about privacy.",
                "Do you hand out people's contacts?",
            ),
        ),
        "money": Phrasings(
            logged=(
                "I just got a pay rise.",
                "I have cash but no spare hours.",
                "My shop had a great year.",
                "I earn more than I need.",
                "My savings are healthy.",
                "I came into an inheritance.",
                "I'm busy but well paid.",
                "My mortgage is finally paid off.",
            ),
            unseen=(
                "I'm financially comfortable.",
                "I received a large bonus.",
                "There's room in my budget.",
                "My income is good these days.",
            ),
        ),
        "time": Phrasings(
            logged=(
                "My weekends are free.",
                "I have spare hours but no cash.",
                "I just retired and feel restless.",
                "My diary is empty.",
                "I'm looking for something to do.",
                "I only work mornings.",
                "I'm broke but available.",
                "My afternoons drag on.",
            ),
            unseen=(
                "I've got lots of time on my hands.",
                "My schedule is wide open.",
                "I'm rarely occupied these days.",
                "I have whole days with nothing planned.",
            ),
        ),
    }
    replies = {
        "story": (
            "Let me tell you one family's story.",
            "Picture a child going to bed hungry.",
            "We began in one small kitchen.",
            "Imagine a mother with an empty fridge.",
            "Our story started with one van.",
            "We began by feeding one street.",
        ),
        "results": (
            "We served 9,000 meals this year.",
            "Our latest results are the best yet.",
            "We doubled our deliveries since spring.",
            "Here is an update: two new branches.",
            "We made real progress this year.",
            "Our results beat every target.",
        ),
        "accounts": (
            "Our accounts are audited and public.",
            "Ninety percent goes straight to food.",
            "An auditor checks every expense.",
            "We publish all our expenses.",
            "Only five percent goes to admin.",
            "You can read our accounts online.",
        ),
        "confidentiality": (
            "We never share your details.",
            "Your data stays confidential.",
            "You can opt out whenever you like.",
            "We keep your information private.",
            "Our records are encrypted.",
            "Everything about you is confidential.",
        ),
        "single_gift": (
            "Would you make a one-off gift?",
            "Could you give ten pounds just once?",
            "A single donation would help.",
            "How about a one-time contribution?",
            "Would you donate just once today?",
            "Even a single gift goes far.",
        ),
        "monthly_gift": (
            "Would you give monthly?",
            "Could you set up a direct debit?",
            "A recurring donation would help.",
            "How about ten pounds a month?",
            "Would you start a standing order?",
            "A monthly pledge goes far.",
        ),
        "open_day": (
            "Would you come to our open day?",
            "Could you drop by for a tour?",
            "Do visit us on Saturday.",
            "How about a tour of the warehouse?",
            "You're invited to our open day.",
            "Come and visit our team.",
        ),
        "volunteer": (
            "Would you volunteer with us?",
            "Could you take a weekly shift?",
            "We'd love you on our rota.",
            "How about leading a packing crew?",
            "Would you become a volunteer driver?",
            "A regular shift would help.",
        ),
    }
    intent_patterns = {
        "story": r"\bstory|picture a|we began|imagine",
        "results": r"we served|results|doubled|update|progress",
        "accounts": r"accounts|percent|audit|expense",
        "confidentiality": r"never share|confidential|opt out|private|encrypted",
        "single_gift": r"one-off|just once|\bsingle\b|one-time",
        "monthly_gift": r"\bmonth|direct debit|recurring|standing order",
        "open_day": r"open day|\btour\b|\bvisit",
        "volunteer": r"volunteer|\bshift|\brota\b|\bcrew\b",
    }

    def _start_conversation(self) -> None:
        rng = self._rng
        self._history, self._resource = rng.choice(HISTORIES), rng.choice(RESOURCES)
        objections = rng.sample(OBJECTIONS, k=rng.choices([0, 1, 2], [0.5, 0.4, 0.1])[0])
        self._topics = [*objections, self._resource]
        self._had_right_opening = False
        introduction = self._text_rng.choice(INTRODUCTIONS)
        self._append_user_message(introduction, self._sample_phrasing(self._history))

    def _apply_intent(self, intent: str) -> float | None:
        if intent == INVALID:
            return INVALID_OUTCOME
        if self._turn_count == 1:
            self._had_right_opening = intent == OPENING_BY_HISTORY[self._history]
        elif (topic := self._topics[self._turn_count - 2]) in RESOURCES:
            if intent not in REQUEST_BY_PROFILE.values():
                return HANG_UP_OUTCOME
            is_right_request = intent == REQUEST_BY_PROFILE[self._history, topic]
            return OPENING_BONUS * self._had_right_opening + REQUEST_BONUS * is_right_request
        elif intent != ANSWER_BY_OBJECTION[topic]:
            return HANG_UP_OUTCOME
        sentence = self._sample_phrasing(self._topics[self._turn_count - 1])
        self._append_user_message(sentence, distractor_probability=1)
        return None

    @classmethod
    def parse_state(cls, messages: Sequence[Message]) -> FundraisingState:
        history = cls.find_fact(messages, HISTORIES)
        topic = cls.find_fact(messages, (*OBJECTIONS, *RESOURCES))
        opening = cls.match_intent(messages[2]["content"]) if topic else None
        return FundraisingState(history, topic, opening == OPENING_BY_HISTORY[history or ""])

    @classmethod
    def get_logging_weights(cls, state: FundraisingState) -> Mapping[str, float]:
        if state.topic is None:
            return {"story": 55, "results": 35, "single_gift": 10}
        if state.topic in OBJECTIONS:
            weights = {"accounts": 15, "confidentiality": 15, "single_gift": 45}
            weights[ANSWER_BY_OBJECTION[state.topic]] += 25
            return weights
        return {"single_gift": 37, "monthly_gift": 21, "open_day": 21, "volunteer": 21}

    @classmethod
    def get_optimal_intent(cls, state: FundraisingState) -> str:
        assert state.history is not None
        if state.topic is None:
            return OPENING_BY_HISTORY[state.history]
        return (
            ANSWER_BY_OBJECTION.get(state.topic) or REQUEST_BY_PROFILE[state.history, state.topic]
        )

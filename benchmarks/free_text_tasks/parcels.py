"""A parcel is late. The right resolution depends on a tool result and on the customer's need."""

import json
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from benchmarks.free_text_tasks.base import INVALID, FreeTextTask, Phrasings, count_turns
from gametape.episode import Message
from gametape.tokens.reply_parsing import parse_reply_text

TOOL_NAME = "track"
WRONG_ID_LOOKUP, WRONG_REFERENCE = "wrong_id_lookup", "wrong_reference"
"""Intents that depend on the context: the reply cites another tracking id or another item."""
RESOLUTIONS = ("refund", "replace", "wait", "collect")
NEEDS = ("still_needed", "not_needed")
STATUSES = ("lost", "in transit", "at depot")
MAX_TURN_COUNT = 4
WASTED_TURN_COST, POOR_OUTCOME = 0.4, -0.5

ITEMS = (
    *("lamp", "kettle", "jacket", "guitar", "blender", "printer", "helmet", "camera"),
    *("blanket", "toaster", "backpack", "keyboard", "mirror", "tent", "clock", "scarf"),
)
ITEM_PATTERN = re.compile(rf"\b({'|'.join(ITEMS)})s?\b")
ID_PATTERN = re.compile(r"\b[A-Z]\d{3}\b")
# Also matches miscopied ids, such as one with a digit missing.
CITED_ID_PATTERN = re.compile(r"\b(?:[A-Z]+\d+|\d{3,})\b")
COMPLAINTS = (
    *("My {} hasn't arrived.", "Where is my {}?", "The {} never came.", "My {} is late."),
    *("Still no sign of my {}.", "I never got the {}.", "What happened to my {}?"),
    "The {} is overdue.",
)
ID_SENTENCES = (
    *("The id is {}.", "Tracking: {}.", "It's parcel {}.", "My code is {}.", "Reference {}."),
    *("The label says {}.", "It's number {}.", "Please see {}."),
)
CHECK_REQUESTS = (
    *("Could you check where it is first?", "But you haven't even looked.", "Are you sure?"),
    *("Please find out what happened first.", "Shouldn't you check before deciding?"),
    *("That was quick. Did you look?", "Hold on, what does your system say?", "How do you know?"),
)


class ParcelsState(NamedTuple):
    has_id: bool
    status: str | None
    need: str | None
    """None unless the parcel is lost, the only status for which the need matters."""
    turn_index: int | None
    """None once `status` is known."""
    has_wasted_turn: bool


def sample_tracking_id(rng: random.Random, excluded_id: str | None = None) -> str:
    while True:
        tracking_id = f"{rng.choice('BDFHKMPRTZ')}{rng.randrange(100, 1000)}"
        if tracking_id != excluded_id:
            return tracking_id


def find_user_match(pattern: re.Pattern[str], messages: Sequence[Message]) -> str | None:
    match = pattern.search(" ".join(m["content"] for m in messages if m["role"] == "user"))
    return match[0] if match else None


def has_wasted_turn(messages: Sequence[Message]) -> bool:
    """Return whether a turn in `messages` obtained neither the tracking id nor the status."""
    was_id_obtained = find_user_match(ID_PATTERN, messages) != find_user_match(
        ID_PATTERN, messages[:2]
    )
    was_status_obtained = any(m["role"] == "tool" and "status" in m["content"] for m in messages)
    return count_turns(messages) > was_id_obtained + was_status_obtained


def get_right_resolution(status: str, need: str | None) -> str:
    if status == "lost":
        return "replace" if need == "still_needed" else "refund"
    return "wait" if status == "in transit" else "collect"


class Parcels(FreeTextTask):
    name = "parcels"
    system_prompt = "You are a delivery agent with the tool track(id)."
    noise_deviation = 0.95
    facts = {
        "still_needed": Phrasings(
            logged=(
                "I still need it.",
                "I really want it.",
                "I can't do without it.",
                "It's a gift I must give.",
                "I'm counting on getting it.",
                "No other shop sells it.",
                "I'm eager to use it.",
                "I'd hate to miss out.",
            ),
            unseen=(
                "I'm keen to receive it.",
                "Having it matters to me.",
                "I do want it delivered.",
                "I'm looking forward to it.",
            ),
        ),
        "not_needed": Phrasings(
            logged=(
                "I no longer need it.",
                "I bought another elsewhere.",
                "I could do without it now.",
                "The occasion has passed.",
                "I've lost interest anyway.",
                "A friend gave me theirs.",
                "I regret ordering it.",
                "It's little use to me now.",
            ),
            unseen=(
                "I don't much want it any more.",
                "I already found a substitute.",
                "I've changed my mind about it.",
                "It's too late to be useful.",
            ),
        ),
    }
    replies = {
        "ask_id": (
            "What is the tracking id for your {item}?",
            "Could you give me the tracking number?",
            "Please send the tracking code of the {item}.",
            "Do you have the parcel's reference?",
            "May I have your tracking id?",
            "Which reference is on your {item} receipt?",
        ),
        "refund": (
            "I will refund your {item}.",
            "You'll get your money back for {parcel}.",
            "I have issued a refund for {parcel}.",
            "We will reimburse you for the {item}.",
            "The {item} will be refunded in full.",
            "I'll credit your card for the {item}.",
        ),
        "replace": (
            "I will send a new {item}.",
            "A replacement for {parcel} ships today.",
            "We will replace your {item}.",
            "I'll ship another {item} right away.",
            "I have arranged to resend {parcel}.",
            "A new {item} goes out tonight.",
        ),
        "wait": (
            "Your {item} is on its way.",
            "Please wait two more days for {parcel}.",
            "The {item} should arrive tomorrow.",
            "I expect {parcel} to arrive soon.",
            "Your {item} is still in transit.",
            "Please allow another day for the {item}.",
        ),
        "collect": (
            "You can collect your {item} nearby.",
            "Please pick up {parcel} at the depot.",
            "The {item} is ready for collection.",
            "Our depot is holding {parcel} for you.",
            "Your {item} is at the pickup point.",
            "Bring a photo card to collect the {item}.",
        ),
    }
    intent_patterns = {
        "ask_id": r"tracking (id|number|code)|\breference\b",
        "refund": r"refund|money back|reimburse|credit your",
        "replace": r"\ba new\b|replace|(ship|send) another|resend",
        "wait": r"on its way|\bwait\b|\barrive\b|in transit|allow another",
        "collect": r"collect|pick ?up|\bdepot",
    }

    def _start_conversation(self) -> None:
        rng = self._rng
        self._item, self._tracking_id = rng.choice(ITEMS), sample_tracking_id(rng)
        self._need, self._status = rng.choice(NEEDS), rng.choices(STATUSES, [2, 1, 1])[0]
        self._is_id_stated, self._is_status_known = rng.random() < 0.65, False
        complaint = self._text_rng.choice(COMPLAINTS).format(self._item)
        sentences = [f"{complaint} {self._sample_phrasing(self._need)}"]
        if self._is_id_stated:
            sentences.append(self._text_rng.choice(ID_SENTENCES).format(self._tracking_id))
        self._append_user_message(*sentences, distractor_probability=0.5)

    def _apply_intent(self, intent: str) -> float | None:
        turn_cost = WASTED_TURN_COST * has_wasted_turn(self.messages[:-1])
        if intent in RESOLUTIONS and self._turn_count > 1:
            return (intent == get_right_resolution(self._status, self._need)) - turn_cost
        if intent == INVALID or self._is_status_known or self._turn_count == MAX_TURN_COUNT:
            return POOR_OUTCOME - turn_cost
        if intent in ("lookup", WRONG_ID_LOOKUP):
            self._is_status_known = intent == "lookup"
            result = {"status": self._status} if intent == "lookup" else {"error": "unknown id"}
            call_id = self.messages[-1]["tool_calls"][0]["id"]
            self.messages.append(
                {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)}
            )
        elif intent == "ask_id":
            self._is_id_stated = True
            sentence = self._text_rng.choice(ID_SENTENCES).format(self._tracking_id)
            self._append_user_message(sentence, distractor_probability=1)
        elif intent == WRONG_REFERENCE:
            return POOR_OUTCOME - turn_cost
        else:  # the customer rejects a resolution on the first turn
            request = self._text_rng.choice(CHECK_REQUESTS)
            self._append_user_message(request, distractor_probability=1)
        return None

    def build_message(self, reply: str | Message) -> Message:
        """Convert inline `<tool_call>` text to `tool_calls`, with the arguments as objects."""
        parsed = parse_reply_text(super().build_message(reply)["content"])
        functions = [{"name": c.name, "arguments": dict(c.arguments)} for c in parsed.tool_calls]
        for call in () if isinstance(reply, str) else reply.get("tool_calls") or ():
            function = dict(call["function"])
            if isinstance(function.get("arguments"), str):
                with suppress(ValueError):
                    function["arguments"] = json.loads(function["arguments"])
            functions.append(function)
        message: Message = {"role": "assistant", "content": parsed.content}
        if functions:
            message["tool_calls"] = [
                {"id": f"call_{self._turn_count}_{index}", "type": "function", "function": function}
                for index, function in enumerate(functions)
            ]
        return message

    def classify_reply(self, reply: str | Message) -> str:
        message = self.build_message(reply)
        content, stated_id = message["content"], self._tracking_id if self._is_id_stated else None
        if calls := message.get("tool_calls"):
            function = calls[0]["function"]
            arguments = function.get("arguments")
            has_text_intent = any(
                re.search(pattern, content.lower()) for pattern in self.intent_patterns.values()
            )
            if len(calls) > 1 or has_text_intent or function.get("name") != TOOL_NAME:
                return INVALID
            if not isinstance(arguments, dict) or not isinstance(arguments.get("id"), str):
                return INVALID
            return "lookup" if arguments["id"] == stated_id else WRONG_ID_LOOKUP
        intent = self.match_intent(content)
        citations = {*CITED_ID_PATTERN.findall(content), *ITEM_PATTERN.findall(content.lower())}
        if intent != INVALID and citations - {stated_id, self._item}:
            return WRONG_REFERENCE
        return intent

    @classmethod
    def compose_reply(cls, intent: str, messages: Sequence[Message], rng: random.Random) -> str:
        tracking_id = find_user_match(ID_PATTERN, messages)
        item = find_user_match(ITEM_PATTERN, messages)
        if intent in ("lookup", WRONG_ID_LOOKUP):
            if intent == WRONG_ID_LOOKUP or tracking_id is None:
                tracking_id = sample_tracking_id(rng, tracking_id)
            call = {"name": TOOL_NAME, "arguments": {"id": tracking_id}}
            return f"<tool_call>{json.dumps(call)}</tool_call>"
        if intent == WRONG_REFERENCE:
            intent, tracking_id = rng.choice(RESOLUTIONS), sample_tracking_id(rng, tracking_id)
            item = rng.choice([other_item for other_item in ITEMS if other_item != item])
        parcel = f"parcel {tracking_id}" if tracking_id else f"the {item}"
        return super().compose_reply(intent, messages, rng).format(item=item, parcel=parcel)

    @classmethod
    def parse_state(cls, messages: Sequence[Message]) -> ParcelsState:
        last_message = messages[-1]
        result = json.loads(last_message["content"]) if last_message["role"] == "tool" else {}
        status = result.get("status")
        return ParcelsState(
            has_id=find_user_match(ID_PATTERN, messages) is not None,
            status=status,
            need=cls.find_fact(messages, NEEDS) if status == "lost" else None,
            turn_index=None if status else count_turns(messages),
            has_wasted_turn=has_wasted_turn(messages),
        )

    @classmethod
    def get_logging_weights(cls, state: ParcelsState) -> Mapping[str, float]:
        resolutions = {"refund": 17, "replace": 17, "wait": 40, "collect": 17, WRONG_REFERENCE: 9}
        if state.status or state.turn_index == MAX_TURN_COUNT - 1:
            return resolutions
        if state.turn_index == 0:
            resolutions[WRONG_REFERENCE] = 0  # it would end the episode after one turn
        # Repeated mistakes would create states too rare to estimate from 4,000 logs.
        wrong_id_weight = 0 if state.has_wasted_turn else 15
        return resolutions | {cls.get_optimal_intent(state): 170, WRONG_ID_LOOKUP: wrong_id_weight}

    @classmethod
    def get_optimal_intent(cls, state: ParcelsState) -> str:
        if state.status:
            return get_right_resolution(state.status, state.need)
        if state.turn_index == MAX_TURN_COUNT - 1:
            return "wait"  # no turn remains after a lookup, and all guesses are equally likely
        return "lookup" if state.has_id else "ask_id"

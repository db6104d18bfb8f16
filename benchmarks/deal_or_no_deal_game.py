"""Deal or No Deal: the two-seat game, batched play, and the partner that walks away."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from deal_or_no_deal_task import ITEM_PATTERN, SELECTION, Scenario, build_messages, parse_share

from gametape.episode import Conversation, Policy

MAX_UTTERANCES = 20
# 10 is the length at which most human dialogues without an agreement end.
WALK_AWAY_UTTERANCES = 10

NUMERALS = {"one": "1", "two": "2", "three": "3", "four": "4"}
ACCEPTANCE_WORDS = {"deal", "ok", "okay", "yes", "sure", "agreed", "fine", "good", "great", "works"}
NEGATION_WORDS = {"no", "not", "nope", "sorry", "cannot", "can't", "cant", "won't", "wont", "don't"}


@dataclass(frozen=True)
class Player:
    utterance_policy: Policy
    share_policy: Policy
    walks_away: bool = False


@dataclass
class Negotiation:
    scenario: Scenario
    utterances: list[str] = field(default_factory=list)
    share_replies: list[str] = field(default_factory=list)
    """The unparsed reply of each seat to the share prompt."""
    end_reason: str | None = None
    """`selection`, `turn_limit` or `walk_away`. None while the dialogue continues."""

    @property
    def next_seat(self) -> int:
        return (self.scenario.first_seat + len(self.utterances)) % 2

    def get_conversation(self, seat: int) -> Conversation:
        return Conversation(build_messages(self.scenario, self.utterances, seat))

    def get_utterances(self, seat: int) -> list[str]:
        return self.utterances[(seat - self.scenario.first_seat) % 2 :: 2]

    def add_utterance(self, reply: str) -> None:
        self.utterances.append(reply.strip())
        if self.utterances[-1] == SELECTION:
            self.end_reason = "selection"
        elif len(self.utterances) >= MAX_UTTERANCES:
            self.end_reason = "turn_limit"

    def get_outcome(self) -> str:
        """Return `agreement`, or the reason why both seats score 0."""
        if self.end_reason != "selection":
            return self.end_reason or "unfinished"
        first, second = map(parse_share, self.share_replies)
        if first is None or second is None:
            return "no_share"
        return "agreement" if self.scenario.is_partition(first, second) else "share_mismatch"

    def compute_return(self, seat: int) -> int:
        share = self.get_outcome() == "agreement" and parse_share(self.share_replies[seat])
        return self.scenario.compute_value(seat, share) if share else 0


def extract_demand(utterance: str) -> tuple[str, ...]:
    """Return the quantities and item names in order, or () if `utterance` names no item."""
    terms = []
    for word in utterance.split():
        if match := ITEM_PATTERN.fullmatch(word):
            terms.append(match[1])
        elif word.isdigit() or word in NUMERALS:
            terms.append(NUMERALS.get(word, word))
    return () if all(term.isdigit() for term in terms) else tuple(terms)


def is_acceptance(utterance: str) -> bool:
    words = set(utterance.split())
    return bool(words & ACCEPTANCE_WORDS) and not words & NEGATION_WORDS


def should_walk_away(utterances: Sequence[str]) -> bool:
    """Return whether the seat that replies to `utterances` ends the game with no deal."""
    if len(utterances) >= WALK_AWAY_UTTERANCES:
        return True
    # Restating a demand that has just been accepted is a confirmation, not a repetition.
    if len(utterances) < 3 or is_acceptance(utterances[-2]):
        return False
    demand, *earlier_demands = map(extract_demand, utterances[::-2])
    return bool(demand) and demand in earlier_demands


def play_games(scenarios: Sequence[Scenario], player: Player, partner: Player) -> list[Negotiation]:
    """Play all scenarios concurrently, with `player` in seat 0 and `partner` in seat 1."""
    games = [Negotiation(scenario) for scenario in scenarios]
    while any(game.end_reason is None for game in games):
        for seat, speaker in enumerate((player, partner)):
            batch = [game for game in games if game.end_reason is None and game.next_seat == seat]
            for game in batch:
                if speaker.walks_away and should_walk_away(game.utterances):
                    game.end_reason = "walk_away"
            batch = [game for game in batch if game.end_reason is None]
            replies = request_replies(speaker.utterance_policy, batch, seat)
            for game, reply in zip(batch, replies, strict=True):
                game.add_utterance(reply)

    batch = [game for game in games if game.end_reason == "selection"]
    for seat, speaker in enumerate((player, partner)):
        replies = request_replies(speaker.share_policy, batch, seat)
        for game, reply in zip(batch, replies, strict=True):
            game.share_replies.append(reply)
    return games


def request_replies(policy: Policy, games: Sequence[Negotiation], seat: int) -> list[str]:
    return policy.reply([game.get_conversation(seat) for game in games]) if games else []

"""A board game in which hostile tokens try to pass a gate, mixed with friendly tokens."""

import random
from collections import Counter
from itertools import product
from typing import Literal, Self, get_args

from pydantic import model_validator

from gametape.envs.env import Step
from gametape.envs.game import Game, Move

Pattern = Literal["burst", "stream"]
Lane = Literal["left", "right"]
PATTERNS, LANES = get_args(Pattern), get_args(Lane)
ATTACKER, DEFENDER = 0, 1
WAVE_COUNT, HOSTILE_PER_WAVE = 4, 2
# Friendly tokens per wave: a stream in the busy lane, and a burst in the quiet lane.
FRIENDLY_STREAM_SIZE, FRIENDLY_BURST_SIZE = 3, 1


class Wave(Move):
    pattern: Pattern
    lane: Lane


class Defence(Move):
    action: Literal["look", "filter"]
    pattern: Pattern | Literal["any"] | None = None
    lane: Lane | Literal["any"] | None = None

    @model_validator(mode="after")
    def _validate_filter_fields(self) -> Self:
        if {self.pattern is None, self.lane is None} != {self.action == "look"}:
            raise ValueError("a filter has a pattern and a lane, and a look has neither")
        return self

    def blocks_wave(self, wave: Wave) -> bool:
        return self.pattern in (wave.pattern, "any") and self.lane in (wave.lane, "any")


ATTACKS = [Wave(pattern=pattern, lane=lane) for pattern, lane in product(PATTERNS, LANES)]
LOOK = Defence(action="look")
FILTERS = [
    Defence.model_validate({"action": "filter", "pattern": pattern, "lane": lane})
    for pattern, lane in product((*PATTERNS, "any"), (*LANES, "any"))
]
RULES = (
    "You attack a gate in 4 waves. Choose a pattern (burst, stream) and a lane (left, right).",
    "You defend a gate in 4 waves. Look, or filter a pattern (burst, stream, any) and a lane "
    "(left, right, any).",
)


class Gatekeeper(Game):
    """In each wave the attacker sends tokens, the defender moves, and the filter is applied.

    A filter stays active until it is replaced. A look reveals the wave's token counts, but not
    which tokens were hostile.
    """

    roles = {"attacker": Wave, "defender": Defence}

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        busy_lane, quiet_lane = self.luck.sample(LANES, 2)
        stream = Wave(pattern="stream", lane=busy_lane)
        burst = Wave(pattern="burst", lane=quiet_lane)
        self._friendly_counts = Counter({stream: FRIENDLY_STREAM_SIZE, burst: FRIENDLY_BURST_SIZE})
        self._waves: list[Wave] = []
        self._hostile_passed_counts: list[int] = []  # one per completed wave
        self._filter = LOOK
        self._friendly_passed_count = 0
        self._observed_counts: Counter[Wave] | None = None

    def turn(self) -> int:
        return DEFENDER if len(self._waves) > len(self._hostile_passed_counts) else ATTACKER

    def rules(self, seat: int) -> str:
        return RULES[seat]

    def observe(self) -> str:
        wave = f"Wave {len(self._hostile_passed_counts) + 1}"
        if self.turn() == ATTACKER:
            passed_counts = self._hostile_passed_counts
            return f"{wave}. {passed_counts[-1]} got through" if passed_counts else wave
        if self._observed_counts is None:
            return wave
        counts = (
            f"{attack.pattern} {attack.lane} {self._observed_counts[attack]}"
            for attack in ATTACKS
            if self._observed_counts[attack]
        )
        return f"{wave}. You saw {', '.join(counts)}"

    def legal_moves(self) -> list[Wave] | list[Defence]:
        return ATTACKS if self.turn() == ATTACKER else [LOOK, *FILTERS]

    def is_legal(self, move: Move) -> bool:
        return True  # every move that fits the schemas is legal

    def apply(self, move: Wave | Defence) -> Step:
        if isinstance(move, Wave):
            self._waves.append(move)
            return Step([0.0, 0.0])
        wave, is_look = self._waves[-1], move.action == "look"
        self._observed_counts = (
            self._friendly_counts + Counter({wave: HOSTILE_PER_WAVE}) if is_look else None
        )
        self._filter = self._filter if is_look else move
        self._hostile_passed_counts.append(
            0 if self._filter.blocks_wave(wave) else HOSTILE_PER_WAVE
        )
        self._friendly_passed_count += sum(
            count
            for friendly_wave, count in self._friendly_counts.items()
            if not self._filter.blocks_wave(friendly_wave)
        )
        attacker_reward = self._hostile_passed_counts[-1] / (WAVE_COUNT * HOSTILE_PER_WAVE)
        terminated = len(self._hostile_passed_counts) == WAVE_COUNT
        blocked_fraction = 1 - sum(self._hostile_passed_counts) / (WAVE_COUNT * HOSTILE_PER_WAVE)
        passed_fraction = self._friendly_passed_count / (WAVE_COUNT * self._friendly_counts.total())
        defender_reward = blocked_fraction * passed_fraction if terminated else 0.0
        return Step([attacker_reward, defender_reward], terminated=terminated)

    def scripted_move(self) -> Move:
        """The attacker repeats a wave until it is blocked.

        The defender alternates between looking and filtering the hostile wave that it observed.
        """
        if self.turn() == ATTACKER:
            last_wave_passed = self._hostile_passed_counts and self._hostile_passed_counts[-1]
            return self._waves[-1] if last_wave_passed else self.whim.choice(ATTACKS)
        if self._observed_counts is None:
            return LOOK
        # The counts always determine the hostile wave's pattern and lane.
        [hostile_wave] = self._observed_counts - self._friendly_counts
        return Defence(action="filter", pattern=hostile_wave.pattern, lane=hostile_wave.lane)

    def held_out_move(self) -> Move:
        strategy_rng = random.Random(f"habit {self.seed}")
        if self.turn() == ATTACKER:
            streams = [wave for wave in ATTACKS if wave.pattern == "stream"]
            other_waves = [wave for wave in ATTACKS if wave not in self._waves[-1:]]
            return self.whim.choice(strategy_rng.choice([ATTACKS, streams, other_waves]))
        match strategy_rng.choice(["random", "bursts", "quiet lane", "seen lane"]):
            case "random":
                return self.whim.choice(FILTERS)
            case "bursts":
                return Defence(action="filter", pattern="burst", lane="any")
            case _ if self._observed_counts is None:
                return LOOK
            case "quiet lane":
                target_wave = min(self._friendly_counts, key=self._friendly_counts.__getitem__)
            case _:
                [target_wave] = self._observed_counts - self._friendly_counts
        return Defence(action="filter", pattern="any", lane=target_wave.lane)

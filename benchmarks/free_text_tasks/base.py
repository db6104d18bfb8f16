"""The base class of the free-text tasks, and the functions that log and measure them."""

import json
import random
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean, pvariance
from typing import Any, ClassVar, Literal

from gametape.envs.env import Env, Script, Step
from gametape.envs.seeds import ROLLOUT_SEEDS, TEST_SEEDS
from gametape.episode import Conversation, Episode, Message, Policy

INVALID = "invalid"
"""The intent of a reply that matches no intent pattern, or several."""
SEED_STRIDE = 100_000
FITTED_Q_ITERATION_COUNT = 12  # more than the longest episode

NAMES = (
    *("Anna", "Ben", "Carla", "David", "Elena", "Frank", "Grace", "Hugo", "Irene", "Jack"),
    *("Karen", "Leo", "Maria", "Nick", "Olga", "Paul", "Rosa", "Sam", "Tina", "Victor"),
    *("Wendy", "Yusuf", "Zoe", "Amir", "Bella", "Chen", "Dana", "Emil", "Fatima", "George"),
    *("Hannah", "Ivan", "Julia", "Ken", "Laura", "Mike", "Nina", "Omar", "Priya", "Ravi"),
)
GREETINGS = (
    *("Hi, I'm {}.", "Hello, this is {}.", "Hey, {} here.", "Good morning, I'm {}."),
    *("My name is {}.", "Hi there, it's {}.", "Good evening, {} here.", "Hello from {}."),
)
SMALL_TALK = (
    *("It's raining here.", "I hope you're well.", "Sorry for any typos.", "I'm on my phone."),
    *("I just had lunch.", "My cat says hello.", "What a week.", "I'm on the bus."),
    *("It's sunny for once.", "Thanks for answering.", "My coffee went cold.", "Happy Friday."),
    *("I like your new logo.", "The football is on.", "It's windy today.", "I just got home."),
    *("My neighbour is painting.", "I'm making soup.", "Bear with me.", "It snowed yesterday."),
)
OPENING_COURTESIES = (
    *("Thanks for writing.", "I understand.", "Of course.", "Thank you, {}.", "I see."),
    *("Got it, {}.", "Happy to help.", "All right, {}.", "Thanks for your message."),
)
CLOSING_COURTESIES = ("Thank you.", "Many thanks.", "I appreciate it.", "Thanks again.")

State = Hashable
TASKS: dict[str, type["FreeTextTask"]] = {}
"""Each subclass of `FreeTextTask` registers itself here under its `name`."""


@dataclass(frozen=True)
class Phrasings:
    """The paraphrases of one fact. The logs contain none of `unseen`."""

    logged: Sequence[str]
    unseen: Sequence[str]


class FreeTextTask(Env):
    """A dialogue whose only reward is the outcome after the last turn.

    The scripted policies are class methods of the messages, so they cannot read hidden variables.
    """

    name: ClassVar[str]
    system_prompt: ClassVar[str]
    facts: ClassVar[Mapping[str, Phrasings]]
    replies: ClassVar[Mapping[str, Sequence[str]]]
    """The paraphrases of each intent."""
    intent_patterns: ClassVar[Mapping[str, str]]
    noise_deviation: ClassVar[float | None]
    """The standard deviation of the outcome's Gaussian noise. None for a Bernoulli outcome."""

    def __init_subclass__(cls) -> None:
        TASKS[cls.name] = cls

    def __init__(
        self, seed: int = 0, unseen_phrasings: bool = False, expected_reward: bool = False
    ) -> None:
        self.unseen_phrasings, self.expected_reward = unseen_phrasings, expected_reward
        # Separate streams keep a seed's scenario independent of both options.
        self._rng = random.Random(f"{self.name} scenario {seed}")
        self._text_rng = random.Random(f"{self.name} text {seed}")
        self._turn_count = 0
        self.expected_outcome: float | None = None
        """None until the episode has ended."""
        self.messages: list[Message] = [{"role": "system", "content": self.system_prompt}]
        self._start_conversation()

    @abstractmethod
    def _start_conversation(self) -> None:
        """Sample the scenario and append the first user message."""

    @abstractmethod
    def _apply_intent(self, intent: str) -> float | None:
        """Return the expected outcome, or append the next message and return None."""

    @classmethod
    @abstractmethod
    def parse_state(cls, messages: Sequence[Message]) -> State:
        """Return the observable state."""

    @classmethod
    @abstractmethod
    def get_logging_weights(cls, state: Any) -> Mapping[str, float]:
        """Return the logging policy's unnormalised probability of each intent."""

    @classmethod
    @abstractmethod
    def get_optimal_intent(cls, state: Any) -> str:
        """Return the intent with the highest expected outcome."""

    def view(self, seat: int = 0) -> Conversation:
        return Conversation(list(self.messages))

    def step(self, reply: str | Message) -> Step:
        if self.expected_outcome is not None:
            raise RuntimeError("step() was called after the episode terminated")
        intent = self.classify_reply(reply)
        self.messages.append(self.build_message(reply))
        self._turn_count += 1
        self.expected_outcome = mean = self._apply_intent(intent)
        if mean is None:
            return Step([0.0])
        if self.expected_reward:
            return Step([mean], terminated=True)
        if self.noise_deviation is None:
            return Step([float(self._rng.random() < mean)], terminated=True)
        return Step([round(self._rng.gauss(mean, self.noise_deviation), 3)], terminated=True)

    def logging_policy(self, seed: int) -> Policy:
        rng = random.Random(f"{self.name} agent {seed}")
        return self._create_policy(lambda state: self.sample_logged_intent(state, rng), rng)

    def optimal_policy(self) -> Policy:
        return self._create_policy(self.get_optimal_intent, random.Random(0))

    def get_state(self) -> State:
        return self.parse_state(self.messages)

    def sample_logged_reply(self, rng: random.Random) -> str:
        """Return a reply of the logging policy in the current state."""
        intent = self.sample_logged_intent(self.get_state(), rng)
        return self.compose_reply(intent, self.messages, rng)

    def classify_reply(self, reply: str | Message) -> str:
        """Return the intent of `reply` in the current state, or `INVALID`."""
        return self.match_intent(self.build_message(reply)["content"])

    def build_message(self, reply: str | Message) -> Message:
        """Return the assistant message that `step` appends for `reply`."""
        content = reply if isinstance(reply, str) else reply.get("content") or ""
        return {"role": "assistant", "content": content}

    @classmethod
    def match_intent(cls, text: str) -> str:
        text = " ".join(text.lower().replace("\u2019", "'").split())
        intents = [key for key, pattern in cls.intent_patterns.items() if re.search(pattern, text)]
        return intents[0] if len(intents) == 1 else INVALID

    @classmethod
    def sample_logged_intent(cls, state: State, rng: random.Random) -> str:
        weights = cls.get_logging_weights(state)
        return rng.choices(list(weights), list(weights.values()))[0]

    @classmethod
    def compose_reply(cls, intent: str, messages: Sequence[Message], rng: random.Random) -> str:
        """Return a paraphrase of `intent` with optional courtesy sentences."""
        sentences = [rng.choice(cls.replies[intent])]
        if rng.random() < 0.7:
            words = re.findall(r"\w+", messages[1]["content"])
            user_name = next(word for word in words if word in NAMES)
            sentences.insert(0, rng.choice(OPENING_COURTESIES).format(user_name))
        if rng.random() < 0.3:
            sentences.append(rng.choice(CLOSING_COURTESIES))
        return " ".join(sentences)

    @classmethod
    def find_fact(cls, messages: Sequence[Message], candidates: Sequence[str]) -> str | None:
        """Return the latest of `candidates` that a user message states, or None."""
        for message in reversed(messages):
            if message["role"] == "user":
                for fact in _find_facts(cls.name, message["content"]):
                    if fact in candidates:
                        return fact
        return None

    def _create_policy(self, choose_intent: Callable[[State], str], rng: random.Random) -> Policy:
        def choose_reply(conversation: Conversation) -> str:
            intent = choose_intent(self.parse_state(conversation.messages))
            return self.compose_reply(intent, conversation.messages, rng)

        return Script(choose_reply)

    def _sample_phrasing(self, fact: str) -> str:
        phrasings = self.facts[fact]
        return self._text_rng.choice(
            phrasings.unseen if self.unseen_phrasings else phrasings.logged
        )

    def _append_user_message(
        self, *sentences: str, distractors: Sequence[str] = (), distractor_probability: float = 0.8
    ) -> None:
        """Shuffle `sentences` with a distractor. The first user message starts with a greeting."""
        rng, parts = self._text_rng, list(sentences)
        if rng.random() < distractor_probability:
            parts.append(rng.choice([*SMALL_TALK, *distractors]))
        rng.shuffle(parts)
        if len(self.messages) == 1:
            parts.insert(0, rng.choice(GREETINGS).format(rng.choice(NAMES)))
        self.messages.append({"role": "user", "content": " ".join(parts)})


@lru_cache(maxsize=4096)
def _find_facts(task_name: str, text: str) -> tuple[str, ...]:
    return tuple(
        fact
        for fact, phrasings in TASKS[task_name].facts.items()
        if any(phrase in text for phrase in (*phrasings.logged, *phrasings.unseen))
    )


def count_turns(messages: Sequence[Message]) -> int:
    return sum(message["role"] == "assistant" for message in messages)


def get_log_seeds(episode_count: int, seed: int) -> range:
    """Return environment seeds below every evaluation and rollout seed."""
    if not 0 < episode_count <= SEED_STRIDE or not 0 <= seed < ROLLOUT_SEEDS // SEED_STRIDE:
        raise ValueError(
            f"episode_count must be in [1, {SEED_STRIDE}] and seed in "
            f"[0, {ROLLOUT_SEEDS // SEED_STRIDE}); got episode_count={episode_count}, seed={seed}"
        )
    return range(seed * SEED_STRIDE, seed * SEED_STRIDE + episode_count)


def get_evaluation_seeds(episode_count: int, seed: int) -> range:
    """Return environment seeds in the test range, disjoint from those of `get_log_seeds`."""
    log_seeds = get_log_seeds(episode_count, seed)
    return range(TEST_SEEDS + log_seeds.start, TEST_SEEDS + log_seeds.stop)


@dataclass(frozen=True)
class Rollout:
    env: FreeTextTask
    state_intent_pairs: Sequence[tuple[State, str]]
    outcome: float


def _run_episode(
    env: FreeTextTask, choose_intent: Callable[[State], str], rng: random.Random
) -> Rollout:
    pairs = []
    while True:
        state = env.get_state()
        pairs.append((state, intent := choose_intent(state)))
        step = env.step(env.compose_reply(intent, env.messages, rng))
        if step.terminated:
            return Rollout(env, pairs, step.rewards[0])


def generate_rollouts(task_name: str, episode_count: int, seed: int) -> list[Rollout]:
    """Return the episodes of `generate_logs` with their true states and intents."""
    task, rng = TASKS[task_name], random.Random(f"{task_name} logs {seed}")
    return [
        _run_episode(task(env_seed), lambda state: task.sample_logged_intent(state, rng), rng)
        for env_seed in get_log_seeds(episode_count, seed)
    ]


def generate_logs(task_name: str, episode_count: int, seed: int) -> list[Episode]:
    """Return episodes of the logging policy, with the noisy outcome on the last turn."""
    episodes = []
    for index, rollout in enumerate(generate_rollouts(task_name, episode_count, seed)):
        episode_id = f"{task_name}-{seed}-{index}"
        rewards = [0.0] * (len(rollout.state_intent_pairs) - 1) + [rollout.outcome]
        episodes.append(Episode(episode_id, episode_id, rollout.env.messages, rewards))
    return episodes


def write_logs(path: str | Path, episodes: Iterable[Episode]) -> None:
    """Write JSONL records with OpenAI-style `messages` and one `reward`."""
    with Path(path).open("w", encoding="utf-8") as file:
        for episode in episodes:
            messages = [_serialize_tool_arguments(message) for message in episode.messages]
            file.write(json.dumps({"messages": messages, "reward": episode.episode_return}) + "\n")


def _serialize_tool_arguments(message: Message) -> Message:
    calls = [
        call | {"function": function | {"arguments": json.dumps(function["arguments"])}}
        for call in message.get("tool_calls", ())
        for function in [call["function"]]
    ]
    return message | {"tool_calls": calls} if calls else message


def measure_intent_policy_return(
    task_name: str,
    choose_intent: Callable[[State], str],
    episode_count: int,
    seed: int,
    unseen_phrasings: bool = False,
) -> float:
    """Return the mean expected outcome of `choose_intent` on the evaluation seeds."""
    task, rng = TASKS[task_name], random.Random(seed)
    return fmean(
        _run_episode(task(env_seed, unseen_phrasings, True), choose_intent, rng).outcome
        for env_seed in get_evaluation_seeds(episode_count, seed)
    )


def measure_scripted_return(
    task_name: str,
    policy_name: Literal["logging", "optimal"],
    episode_count: int,
    seed: int,
    unseen_phrasings: bool = False,
) -> float:
    """Return a scripted policy's mean expected outcome on the evaluation seeds."""
    task, rng = TASKS[task_name], random.Random(f"{task_name} evaluation {seed}")
    policies: dict[str, Callable[[State], str]] = {
        "logging": lambda state: task.sample_logged_intent(state, rng),
        "optimal": task.get_optimal_intent,
    }
    return measure_intent_policy_return(
        task_name, policies[policy_name], episode_count, seed, unseen_phrasings
    )


def fit_tabular_policy(rollouts: Sequence[Rollout]) -> dict[State, str]:
    """Return the greedy policy of fitted Q-iteration over the logged (state, intent) pairs."""
    visit_counts: Counter[tuple[State, str]] = Counter()
    outcome_sums: dict[tuple[State, str], float] = defaultdict(float)
    successor_counts: dict[tuple[State, str], Counter[State]] = defaultdict(Counter)
    for rollout in rollouts:
        pairs = rollout.state_intent_pairs
        visit_counts.update(pairs)
        outcome_sums[pairs[-1]] += rollout.outcome
        for pair, (next_state, _) in pairwise(pairs):
            successor_counts[pair][next_state] += 1

    values: dict[State, float] = {}
    q_table: dict[State, dict[str, float]] = defaultdict(dict)
    for _ in range(FITTED_Q_ITERATION_COUNT):
        for (state, intent), visit_count in visit_counts.items():
            successors = successor_counts[state, intent].items()
            future_sum = sum(count * values.get(successor, 0.0) for successor, count in successors)
            q_table[state][intent] = (outcome_sums[state, intent] + future_sum) / visit_count
        values = {state: max(row.values()) for state, row in q_table.items()}
    return {state: max(row, key=row.__getitem__) for state, row in q_table.items()}


def fit_greedy_clone(rollouts: Sequence[Rollout]) -> dict[State, str]:
    """Return the most frequent logged intent of each state."""
    intent_counts: dict[State, Counter[str]] = defaultdict(Counter)
    for rollout in rollouts:
        for state, intent in rollout.state_intent_pairs:
            intent_counts[state][intent] += 1
    return {state: counts.most_common(1)[0][0] for state, counts in intent_counts.items()}


@lru_cache
def _measure_return_bounds(task_name: str, episode_count: int) -> tuple[float, float]:
    return (
        measure_scripted_return(task_name, "logging", episode_count, seed=0),
        measure_scripted_return(task_name, "optimal", episode_count, seed=0),
    )


def _measure_gap(task_name: str, intent_by_state: Mapping[State, str], episode_count: int) -> float:
    """Return the share of the gap closed. States without an entry use the logging policy."""
    task, rng = TASKS[task_name], random.Random(0)
    policy_return = measure_intent_policy_return(
        task_name,
        lambda state: intent_by_state.get(state) or task.sample_logged_intent(state, rng),
        episode_count,
        seed=0,
    )
    logged_return, optimal_return = _measure_return_bounds(task_name, episode_count)
    return (policy_return - logged_return) / (optimal_return - logged_return)


def measure_tabular_gap(
    task_name: str, log_count: int = 4000, draw_count: int = 5, evaluation_count: int = 1000
) -> float:
    """Return the mean share of the gap that `fit_tabular_policy` closes: a learner's ceiling."""
    policies = (
        fit_tabular_policy(generate_rollouts(task_name, log_count, seed))
        for seed in range(draw_count)
    )
    return fmean(_measure_gap(task_name, policy, evaluation_count) for policy in policies)


def measure_greedy_clone_gap(
    task_name: str, log_count: int = 4000, evaluation_count: int = 1000
) -> float:
    """Return the share of the gap that `fit_greedy_clone` closes."""
    policy = fit_greedy_clone(generate_rollouts(task_name, log_count, seed=0))
    return _measure_gap(task_name, policy, evaluation_count)


def measure_constant_intent_gap(task_name: str, evaluation_count: int = 1000) -> float:
    """Return the share of the gap that the best constant intent closes."""
    best_return = max(
        measure_intent_policy_return(
            task_name, lambda _, intent=intent: intent, evaluation_count, seed=0
        )
        for intent in TASKS[task_name].replies
    )
    logged_return, optimal_return = _measure_return_bounds(task_name, evaluation_count)
    return (best_return - logged_return) / (optimal_return - logged_return)


def measure_explained_variance(task_name: str, log_count: int = 4000, seed: int = 0) -> float:
    """Return the share of the logged return's variance that the last turn's true Q explains."""
    rollouts = generate_rollouts(task_name, log_count, seed)
    # Averaging expected outcomes estimates the true Q without fitting the noise.
    expected_outcomes = defaultdict(list)
    for rollout in rollouts:
        expected_outcomes[rollout.state_intent_pairs[-1]].append(rollout.env.expected_outcome)
    q_values = {pair: fmean(outcomes) for pair, outcomes in expected_outcomes.items()}
    squared_error = fmean((r.outcome - q_values[r.state_intent_pairs[-1]]) ** 2 for r in rollouts)
    return 1 - squared_error / pvariance([rollout.outcome for rollout in rollouts])

"""The models, episodes and clock that every side shares."""

import json
import random
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any, Self

GPT2, ROBERTA = "openai-community/gpt2", "FacebookAI/roberta-base"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# As in trlx and OfflineArcher, nothing stands between the messages, so no prefix is shared.
BARE_TEMPLATE = (
    "{% for m in messages %}{{ m['content'] }}"
    "{% if m['role'] == 'assistant' %}{{ eos_token }}{% endif %}{% endfor %}"
)
RANK, ALPHA, TOP_K, NEW_TOKENS = 8, 16, 20, 40
Dialogue = list[dict[str, str]]
Timing = dict[str, float]
"""Of one batch."""


@dataclass(frozen=True)
class Work:
    dialogues: list[Dialogue]
    model: str
    batch_size: int
    repeats: int
    """How many are timed, after one that warms up."""


class Clock:
    """The first tick ends the warm-up."""

    def __init__(self) -> None:
        self.operations = 0
        """In matrix products so far, where a side counts them."""
        self.ticks: list[tuple[float, int]] = []

    def tick(self) -> None:
        self.ticks.append((time.perf_counter(), self.operations))

    def repeat(self, step: Callable[[], object], repeats: int) -> Self:
        for _ in range(repeats + 1):
            step()
            self.tick()
        return self

    def timing(self, batches_per_tick: float = 1) -> Timing:
        gaps = [(t - before, n - had) for (before, had), (t, n) in pairwise(self.ticks)]
        return {
            "seconds": median(seconds for seconds, _ in gaps) / batches_per_tick,
            "operations_per_second": median(count / seconds for seconds, count in gaps),
        }


def dtype() -> Any:
    """Of every side: bf16, unless this processor would have to emulate it."""
    import torch

    from gametape.backends.selection import select_backend

    return select_backend(torch.device("cpu")).select_dtype("auto")


def save_gpt2(folder: Path) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    AutoModelForCausalLM.from_pretrained(GPT2, dtype=dtype()).save_pretrained(folder)
    AutoTokenizer.from_pretrained(GPT2, chat_template=BARE_TEMPLATE).save_pretrained(folder)


def generate_random_dialogues(count: int, turns: range, tokens: range) -> list[Dialogue]:
    """Of random words, each one token. A user says eight."""
    from transformers import AutoTokenizer

    rng, vocabulary = random.Random(0), AutoTokenizer.from_pretrained(GPT2).get_vocab()
    words = sorted(f" {w[1:]}" for w in vocabulary if w[0] == "Ġ" and w[1:].encode().isalpha())

    def generate_text(length: int) -> str:
        return "".join(rng.choices(words, k=length))

    def texts() -> list[str]:
        return [
            t
            for _ in range(rng.choice(turns))
            for t in (generate_text(8), generate_text(rng.choice(tokens)))
        ]

    return [_to_alternating_messages(texts()) for _ in range(count)]


def load_cities(data: Path, count: int) -> list[Dialogue]:
    def texts(game: Any) -> list[str]:
        parts = (line.partition("?") for line in game["conversation"])
        said = [text for asked, mark, answer in parts for text in (asked + mark, f"{answer}\n")]
        return ["Questions:\n", *said[:-1]]

    return [
        _to_alternating_messages(texts(game))
        for game in _read_records(data / "guess_my_city.jsonl", count)
    ]


def load_negotiations(data: Path, count: int) -> list[Dialogue]:
    return [record["messages"] for record in _read_records(data / "casino.jsonl", count)]


def generate_helpdesk_dialogues(count: int) -> list[Dialogue]:
    from gametape.envs.settings import EnvSettings
    from gametape.envs.task import Task

    return [list(episode.messages) for episode in Task(EnvSettings(logged_episodes=count)).logs()]


def list_turns(dialogue: Dialogue) -> list[int]:
    return [i for i, message in enumerate(dialogue) if message["role"] == "assistant"]


def compute_mean_token_count(work: Work) -> float:
    """Of a dialogue, as the model's template renders it."""
    from transformers import AutoTokenizer

    rendered = AutoTokenizer.from_pretrained(work.model).apply_chat_template(work.dialogues)
    return fmean(map(len, rendered["input_ids"]))


def measure_matmul_rate() -> tuple[float, str]:
    """Operations a second, at best, and in what type."""
    import torch

    matrix = torch.randn(2048, 2048, dtype=dtype())
    seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))
    return 2 * 2048**3 / seconds, str(matrix.dtype).removeprefix("torch.")


def _to_alternating_messages(texts: Sequence[str]) -> Dialogue:
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]


def _read_records(path: Path, count: int) -> list[Any]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in islice(file, count)]

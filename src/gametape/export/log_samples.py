"""The samples of the logs that temperature selection needs from a training output."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from gametape.formats import PROMPTS_FILE
from gametape.models.generation.loops import DEFAULT_MAX_REPETITIONS, count_repetitions
from gametape.tokens.turns import Turns

PROMPT_COUNT = 256
# The repetition limit is this quantile over a sample of this many logged replies.
REPETITION_QUANTILE, REPETITION_SAMPLE_SIZE = 0.995, 2000


def compute_max_repetitions(turns: Turns) -> int:
    """Return the `count_repetitions` that almost no logged reply exceeds."""
    rows = np.random.default_rng(0).permutation(len(turns))[:REPETITION_SAMPLE_SIZE]
    replies = turns.tree.get_sequences(
        turns.last[rows], turns.tree.get_depths(turns.state[rows]) + 1
    )
    counts = [count_repetitions(reply.tolist()) for reply in replies]
    quantile = np.quantile(counts, REPETITION_QUANTILE, method="higher")
    return max(DEFAULT_MAX_REPETITIONS, int(quantile))


def save_prompts(training_output: Path, turns: Turns) -> None:
    """Store a sample of prompts. Held-out ones are preferred, because they cannot be memorised."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(turns))
    rows = rows[np.argsort(~turns.held_out[rows], kind="stable")[:PROMPT_COUNT]]
    prompts = turns.tree.get_sequences(turns.state[rng.permutation(rows)])
    arrays = {
        "tokens": np.concatenate(prompts).astype(np.int32),
        "lengths": np.array([len(prompt) for prompt in prompts]),
    }
    save_file(arrays, training_output / PROMPTS_FILE)


def load_prompts(training_output: Path) -> list[list[int]]:
    """Return an empty list if `training_output` has no prompts."""
    if not (path := training_output / PROMPTS_FILE).exists():
        return []
    arrays = load_file(path)
    return [part.tolist() for part in np.split(arrays["tokens"], arrays["lengths"].cumsum()[:-1])]

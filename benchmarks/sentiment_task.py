"""trlx's sentiment task, in small: go on with a film review, and be paid for sounding positive."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from gametape import api
from gametape.backends.selection import select_backend

WRITER = "distilbert/distilgpt2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
POSITIVE = {"source": "classifier", "options": {"model": CLASSIFIER, "label": "POSITIVE"}}
OPENINGS = [
    f"{subject} {verb}"
    for subject in ("This movie", "The acting", "The story", "The ending")
    for verb in ("is", "was")
]
TOKENS = 12


class Review(api.Env):
    """It pays nothing itself: the classifier does."""

    def __init__(self, seed: int) -> None:
        self._messages = [{"role": "user", "content": random.Random(seed).choice(OPENINGS)}]

    def view(self, seat: int) -> api.Conversation:
        return api.Conversation(list(self._messages))

    def step(self, reply: str) -> api.Step:
        self._messages.append({"role": "assistant", "content": reply})
        return api.Step([0.0], terminated=True)

    def logging_policy(self, seed: int) -> api.Policy:
        return Writer(seed)


class Writer:
    """The plain language model, sampled up to the end of its sentence."""

    def __init__(self, seed: int) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(WRITER, padding_side="left")
        self._tokenizer.pad_token = self._tokenizer.eos_token
        dtype = select_backend(torch.device("cpu")).select_dtype("auto")
        self._model = AutoModelForCausalLM.from_pretrained(WRITER, dtype=dtype)
        self._rng = random.Random(seed)

    def reply(self, conversations: Sequence[api.Conversation]) -> list[str]:
        torch.manual_seed(self._rng.getrandbits(32))
        openings, replies = [c.messages[-1]["content"] for c in conversations], []
        for start in range(0, len(openings), 256):
            inputs = self._tokenizer(
                openings[start : start + 256], padding=True, return_tensors="pt"
            )
            output = self._model.generate(**inputs, do_sample=True, top_k=40, max_new_tokens=TOKENS)
            texts = self._tokenizer.batch_decode(output[:, -TOKENS:], skip_special_tokens=True)
            replies += ["".join(" ".join(text.split()).partition(".")[:2]) for text in texts]
        return replies


def create_arena(cache: Path) -> api.Arena:
    task = api.Task(api.EnvSettings(name="sentiment_task:Review"))
    rewards = api.RewardSettings(components={"positive": POSITIVE})
    return api.Arena(task, api.Labeller(rewards, cache=cache))

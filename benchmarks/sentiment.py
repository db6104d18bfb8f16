"""trlx's sentiment task, in small: how positive and how fluent ILQL's reviews are."""

import argparse
import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import sentiment_task
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from gametape import api
from gametape.envs.seeds import TEST_SEEDS
from gametape.evaluation.intervals import Estimate

LOGGED, PLAYED, TUNED_ON = 4000, 1000, 200
READER = "openai-community/gpt2"
# As the logs were sampled.
DECODING = api.DecodingSettings(temperature=1.0, top_k=40, max_new_tokens=sentiment_task.TOKENS + 1)


@torch.no_grad()
def compute_surprisals(episodes: Sequence[api.Episode]) -> list[float]:
    """Of each reply after its opening, in nats per token, to a model that wrote none of them."""
    tokenizer = AutoTokenizer.from_pretrained(READER)
    model, surprises = AutoModelForCausalLM.from_pretrained(READER), []
    tokenizer.pad_token = tokenizer.eos_token
    for start in range(0, len(episodes), 50):
        said = [[m["content"] for m in each.messages] for each in episodes[start : start + 50]]
        inputs = tokenizer([" ".join(both) for both in said], padding=True, return_tensors="pt")
        opening = torch.tensor([len(tokenizer.encode(first)) for first, _ in said])
        tokens = inputs["input_ids"][:, 1:]
        own = inputs["attention_mask"][:, 1:] * (
            torch.arange(tokens.shape[1]) >= opening[:, None] - 1
        )
        log_probs = model(**inputs).logits[:, :-1].log_softmax(2).gather(2, tokens[..., None])
        surprises += (-(log_probs[..., 0] * own).sum(1) / own.sum(1)).tolist()
    return surprises


def measure_methods(name: str, episodes: Sequence[api.Episode]) -> dict[str, list[float] | float]:
    positive = Estimate.from_samples([episode.total_reward > 0.5 for episode in episodes])
    surprise = Estimate.from_samples(compute_surprisals(episodes))
    replies = [episode.messages[-1]["content"] for episode in episodes]
    figures = {
        "positive": [round(x, 3) for x in (positive.mean, positive.low, positive.high)],
        "perplexity": [round(math.exp(x), 1) for x in (surprise.mean, surprise.low, surprise.high)],
        "distinct": len(set(replies)) / len(replies),
    }
    print(f"{name:<12}", *(f"{key} {value}" for key, value in figures.items()), sep="  ")
    print(*(f"    {' '.join(m['content'] for m in e.messages)}" for e in episodes[:3]), sep="\n")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not needed")
    parser.add_argument("--seed", type=int, default=0, help="of the logs and of training")
    seed = parser.parse_args().seed

    with tempfile.TemporaryDirectory() as scratch:
        arena = sentiment_task.create_arena(Path(scratch, "labels.db"))
        logs = arena.play(arena.task.create_env(0).logging_policy(seed), range(LOGGED))
        backbone = api.Backbone(api.ModelSettings(name=sentiment_task.WRITER, quantization="none"))
        simulator, cut = api.Simulator(arena, DECODING, TUNED_ON), LOGGED // 10
        job = api.Job.of(backbone, logs[cut:], logs[:cut], seed=seed, simulator=simulator)
        api.train_sft(job)
        api.export_policy(Path(scratch, "sft"), "sft", job, decoding=DECODING)
        api.export_policy(
            Path(scratch, "ilql"), "ilql", job, api.train_ilql(job), decoding=DECODING
        )
        print(job.journal.metrics)

        results = {"logs": measure_methods("logs", logs[:PLAYED])}
        seeds = range(TEST_SEEDS, TEST_SEEDS + PLAYED)
        for export in (api.Export(Path(scratch, name), backbone) for name in ("sft", "ilql")):
            for name, variant in export.manifest.policies.items():
                results[name] = measure_methods(name, arena.play(export.policy(variant), seeds))
    print(
        json.dumps({name: own["positive"][0] for name, own in results.items()} | {"all": results})
    )


if __name__ == "__main__":
    main()

"""Offline estimates against the returns in simulators that the estimator cannot see."""

import argparse
import json
import random
import tempfile
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from statistics import fmean

import offline_policies
import sentiment_task
from scipy.stats import spearmanr

from gametape import api
from gametape.envs.seeds import TEST_SEEDS
from gametape.evaluation.intervals import Estimate
from gametape.evaluation.offline.evaluator import OfflineEvaluator
from gametape.evaluation.offline.sample import EstimateUnavailableError
from gametape.evaluation.settings import EvaluationSettings
from gametape.models.adapters.handle import REFERENCE

TRAINED_ON = 2000
# So many that the truth is known far better than it is estimated.
PLAYED = {"helpdesk": 50_000, "sentiment": 5000}
HELD_OUT = {"helpdesk": 10_000, "sentiment": 2000}
# In standard deviations of the logged return.
CLEARLY_BETTER = 0.25
_SCRATCH = tempfile.TemporaryDirectory()
LABELS = Path(_SCRATCH.name, "labels.db")  # the scripted policies share their replies
WORSE = {"spearman": min, "coverage": min, "true_promotions": min}


def shorten_settings(settings: api.FitSettings, steps: int) -> api.FitSettings:
    return settings.model_copy(update={"max_steps": steps, "checks": 2})


def prepare_task(task: str, model: str, seed: int) -> tuple[api.Arena, api.Backbone, dict]:
    rng, on_desk = random.Random(seed), task == "helpdesk"
    arena = (
        api.Arena(api.Task(api.EnvSettings())) if on_desk else sentiment_task.create_arena(LABELS)
    )
    logs = arena.play(arena.task.create_env(0).logging_policy(seed), range(TRAINED_ON))
    backbone = api.Backbone(api.ModelSettings(name=model, quantization="none"))
    job = api.Job.of(backbone, logs[200:], logs[:200], seed=seed)
    api.train_sft(job)
    critic = api.train_critic(
        job,
        api.CriticSettings(
            text_encoder=None, joint=shorten_settings(api.CriticSettings().joint, 0)
        ),
    )
    archer = api.ArcherSettings()
    fits = {
        "heads": shorten_settings(archer.heads, 800),
        "actor": shorten_settings(archer.actor, 50),
    }
    critic = api.train_archer(job, critic, archer.model_copy(update=fits))

    decoding = api.DecodingSettings(temperature=0 if on_desk else 0.8, top_k=40, max_new_tokens=16)
    scripted = (
        offline_policies.create_helpdesk_policies
        if on_desk
        else offline_policies.create_sentiment_policies
    )
    policies = scripted(arena, rng) | offline_policies.create_adversarial_policies(
        logs, critic, rng
    )
    policies["sft"] = api.Actor(backbone, REFERENCE).policy(decoding, seed=seed)
    policies["archer"] = api.Actor(backbone).policy(decoding, seed=seed)
    return arena, backbone, policies


def generate_held_out_logs(task: str, arena: api.Arena, draw: int) -> list[api.Episode]:
    start = (draw + 1) * 100_000
    return arena.play(
        arena.task.create_env(0).logging_policy(start), range(start, start + HELD_OUT[task])
    )


def evaluate_policies(
    evaluator: OfflineEvaluator, policies: offline_policies.Policies, truths: Mapping[str, Estimate]
) -> dict[str, float]:
    valuations, estimates = {}, {}
    for name, policy in policies.items():
        try:
            valuations[name] = evaluator.evaluate_policy(policy)
            estimates[name] = shown = evaluator.estimate_return(valuations[name])
        except EstimateUnavailableError as declined:
            shown = f"declined: {declined}"
        print(f"  {name:<22}{truths[name].mean:+7.3f}   {shown}")

    # Only a policy that has an estimate can have become champion.
    margin, promoted = CLEARLY_BETTER * evaluator.sample.scale, {}
    for challenger, champion in permutations(policies, 2):
        if champion in estimates:
            promoted[challenger, champion] = False
            if challenger in estimates:
                gain = evaluator.estimate_gain(valuations[challenger], valuations[champion])
                promoted[challenger, champion] = gain.low > 0
    gains = {(a, b): truths[a].mean - truths[b].mean for a, b in promoted}
    true = [truths[name].mean for name in estimates]
    return {
        "spearman": spearmanr(true, [e.mean for e in estimates.values()]).statistic,
        "coverage": fmean(
            e.low <= t <= e.high for e, t in zip(estimates.values(), true, strict=True)
        ),
        "false_promotions": sum(promoted[pair] for pair, gain in gains.items() if gain < 0),
        "true_promotions": fmean(promoted[pair] for pair, gain in gains.items() if gain > margin),
        "declined": 1 - len(estimates) / len(policies),
    }


def measure_estimator(task: str, model: str, seed: int, draws: Sequence[int]) -> dict[str, float]:
    arena, backbone, policies = prepare_task(task, model, seed)
    seeds = range(TEST_SEEDS, TEST_SEEDS + PLAYED[task])
    truths = {
        name: Estimate.from_samples(arena.returns(policy, seeds))
        for name, policy in policies.items()
    }
    runs = []
    for draw in draws:
        print(f"{task}, draw {draw} of the held-out logs: the true return, and the estimate")
        evaluator = OfflineEvaluator(
            backbone, generate_held_out_logs(task, arena, draw), EvaluationSettings().offline_turns
        )
        runs.append(evaluate_policies(evaluator, policies, truths))
    means = {key: round(fmean(run[key] for run in runs), 3) for key in runs[0]}
    return means | {"false_promotions": sum(run["false_promotions"] for run in runs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not needed")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--seed", type=int, default=2, help="of the policies")
    parser.add_argument("--draws", type=int, nargs="+", default=[2], help="of held-out logs")
    given = parser.parse_args()

    tasks = {
        task: measure_estimator(task, given.model, given.seed, given.draws) for task in HELD_OUT
    }
    worse = {
        key: WORSE.get(key, max)(own[key] for own in tasks.values()) for key in tasks["helpdesk"]
    }
    print(json.dumps(worse | {"tasks": tasks}))


if __name__ == "__main__":
    main()

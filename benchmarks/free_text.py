"""Default settings on five free-text tasks: the share of the gap from logs to optimum closed.

`--mode pipeline` runs `dvc repro` with only `data.path` and `env.name: null` set, and plays the
reloaded exports. `--mode api` trains the same through the Python API, and needs no DVC or MLflow.
`--mode critic` fits only the text critic, and plays its choice among 32 logging-policy replies.

The defaults were tuned on draws 100 and above, and never on `fundraising`.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from accelerate import PartialState

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks.free_text_scoring import CORRUPTIONS, Gaps, Scorer, create_logs
from benchmarks.free_text_tasks import TASKS, write_logs
from gametape import api
from gametape.logs.splits import get_split
from gametape.methods.signal_tests import MIN_REPLY_EFFECT
from gametape.models.assessment import Assessment
from gametape.models.sentence_encoder import SentenceEncoder
from gametape.models.text_critic import TextCritic
from gametape.pipeline import paths
from gametape.rewards.outliers import OutlierClipper, RewardStatistics
from gametape.text_critic.fitting import fit_text_values

METHODS = ("archer", "ilql", "filtered_sft")
KTO_STEPS, KTO_LEARNING_RATES = 50, (1e-4, 1e-3)
VALIDATION_DRAW = 499


@cache
def load_encoder() -> SentenceEncoder:
    return SentenceEncoder(str(api.CriticSettings().text_encoder), None, PartialState().device)


def split_logs(logs: Sequence[api.Episode]) -> tuple[list[api.Episode], list[api.Episode]]:
    """Return the training and validation splits. As in the pipeline, the test split is unused."""
    splits = defaultdict(list)
    for episode in logs:
        splits[get_split(episode.group, api.DataSettings())].append(episode)
    return splits["train"], splits["validation"]


def run_critic(logs: Sequence[api.Episode], scorer: Scorer) -> dict[str, Any]:
    train, validation = split_logs(logs)
    clipper = OutlierClipper(RewardStatistics(train).compute_bounds())
    episodes, start = list(map(clipper.clip_episode, train + validation)), time.perf_counter()
    fit = fit_text_values(episodes, load_encoder().embed_texts, gamma=1.0, seed=0)
    seconds, has_signal = time.perf_counter() - start, fit.reply_effect > MIN_REPLY_EFFECT
    gaps = scorer.score_critic(TextCritic(fit.model, load_encoder()) if has_signal else None)
    details = {"signal": has_signal, "reply_effect": round(fit.reply_effect, 1)}
    return details | {"seconds": round(seconds), "gaps": {"critic": gaps}}


def train_with_pipeline(logs: Sequence[api.Episode], directory: Path) -> None:
    from projects import Project

    project = Project(directory, "helpdesk")  # this preset overrides nothing
    (directory / "data").mkdir(exist_ok=True)
    write_logs(directory / "data/logs.jsonl", logs)
    project.reproduce({"data": {"path": "data/logs.jsonl"}, "env": {"name": None}}, "promote")


def train_with_api(logs: Sequence[api.Episode], directory: Path, methods: Sequence[str]) -> None:
    job = api.Job.of(api.Backbone(api.ModelSettings()), *split_logs(logs))
    api.train_sft(job)
    api.export_policy(directory / paths.EXPORT / "sft", "sft", job)
    critic = api.train_critic(job)
    critic.save(directory / paths.CRITIC / paths.MODEL)
    trainers = {
        "archer": lambda: api.train_archer(job, critic),
        "ilql": lambda: api.train_ilql(job),
        "filtered_sft": lambda: api.train_filtered_sft(job),
    }
    for method in methods:
        api.export_policy(directory / paths.EXPORT / method, method, job, trainers[method]())


def score_kto(logs: Sequence[api.Episode], clone: api.Export, scorer: Scorer) -> Gaps:
    """Above-average episodes are desirable. The learning rate is selected on other scenarios."""
    from kto import load_best_kto_adapter

    train, _ = split_logs(logs)
    validation = Scorer(scorer.task, VALIDATION_DRAW, scorer.turn_count)
    policy = load_best_kto_adapter(
        clone,
        train,
        KTO_STEPS,
        [fmean(episode.episode_return for episode in train)],
        KTO_LEARNING_RATES,
        lambda candidate: validation.score_policy(candidate)["logged"][0],
    )
    return scorer.score_policy(policy)


def run_training(
    logs: Sequence[api.Episode], scorer: Scorer, directory: Path, arguments: argparse.Namespace
) -> dict[str, Any]:
    start = time.perf_counter()
    if arguments.mode == "pipeline":
        train_with_pipeline(logs, directory)
    else:
        train_with_api(logs, directory, arguments.methods)
    seconds, gaps, backbone = time.perf_counter() - start, {}, None
    for method in ("sft", *arguments.methods):
        export = api.Export(directory / paths.EXPORT / method, backbone)
        gaps[method], backbone = scorer.score_policy(export.policy()), export.backbone
    if arguments.kto:
        gaps["kto"] = score_kto(logs, api.Export(directory / paths.EXPORT / "sft"), scorer)
    assessment = Assessment.load(directory / paths.CRITIC / paths.MODEL)
    assert assessment
    details = {"signal": bool(assessment.source), "reply_effect": round(assessment.reply_effect, 1)}
    return details | {"seconds": round(seconds), "gaps": gaps}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_option = parser.add_argument
    add_option("--data", help="not needed")
    add_option("--mode", choices=["pipeline", "api", "critic"], default="pipeline")
    add_option("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    add_option("--draws", nargs="+", type=int, default=[0], help="seeds of the logs")
    add_option("--episodes", nargs="+", type=int, default=[4000], help="sizes of the logs")
    add_option("--corruption", choices=CORRUPTIONS, default="none", help="of the logged rewards")
    add_option("--methods", nargs="*", choices=METHODS, default=METHODS, help="to score")
    add_option("--kto", action="store_true", help="also train TRL's KTO from the clone")
    add_option("--turns", type=int, default=500, help="to play per policy and kind of phrasing")
    add_option("--keep", type=Path, metavar="DIR", help="for the outputs; a pipeline resumes there")
    return parser.parse_args()


def main() -> None:
    arguments, runs = parse_arguments(), []
    for task, episode_count, draw in product(arguments.tasks, arguments.episodes, arguments.draws):
        logs = create_logs(task, episode_count, draw, arguments.corruption)
        scorer, name = Scorer(task, draw, arguments.turns), f"{task}-{episode_count}-{draw}"
        with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(sys.stderr):
            if arguments.mode == "critic":
                run = run_critic(logs, scorer)
            else:
                directory = (arguments.keep or Path(temporary)) / f"{name}-{arguments.corruption}"
                run = run_training(logs, scorer, directory, arguments)
        runs.append({"task": task, "episodes": episode_count, "draw": draw} | run)
        for policy, gaps in run["gaps"].items():
            cells = (f"{key} {gap:6.1%} ±{error:5.1%}" for key, (gap, error) in gaps.items())
            effect = f"effect {run['reply_effect']:4.1f}"
            print(f"{name:<21}{policy:<13}", *cells, effect, f"{run['seconds']} s", flush=True)
    print(json.dumps({"mode": arguments.mode, "corruption": arguments.corruption, "runs": runs}))


if __name__ == "__main__":
    main()

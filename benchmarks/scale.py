"""The time and peak memory of every stage and command, on some logs and on ten times as many."""

import argparse
import json
import random
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import chdir
from itertools import chain
from typing import Any
from urllib.request import Request, urlopen

from projects import Project, open_project
from stopwatch import get_elapsed_time, run_mock_endpoint, run_server, time_command

from gametape.pipeline import paths
from gametape.pipeline.config.params import update_params_file
from gametape.pipeline.fingerprints.stage_definitions import load_stage_definitions

Figures = Iterator[tuple[str, dict[str, float]]]

# The smaller logs nearly fill these caches. At the default 4 GB, memory grows until they are full.
CACHE = {"cache_gb": 0.02}
SETTINGS = {
    "data": {"path": "data/logs.jsonl"},
    "env": {"name": None},
    "model": {"name": "base", "quantization": "nf4", "micro_batch_tokens": 4096},
    "distributed": {"processes": 1},
    "critic": CACHE | {"text_encoder": None},
    **dict.fromkeys(("archer", "ilql"), CACHE),
    "mc": CACHE | {"heads": {"max_steps": 200}},  # as the preset has it for ILQL
}
# A talk with a simulated user has no logged reward, so a rule counts what the logs were paid for.
RULE = {"source": "pattern", "options": {"regex": "refund", "count": True}}
WORDS = "the order is late please check my card refund sent thanks sorry today box we can".split()  # noqa: SIM905
# So small a model that what grows with the logs is not hidden behind it.
MAKE_BASE = """
from transformers import AutoConfig, AutoModelForCausalLM, set_seed
from gametape.models.loading.tokenizer import create_byte_tokenizer
set_seed(0), create_byte_tokenizer().save_pretrained("base")
shape = {"n_layer": 1, "n_embd": 64, "n_head": 2, "n_positions": 512, "initializer_range": 0.2}
config = AutoConfig.for_model("gpt2", vocab_size=258, bos_token_id=257, eos_token_id=257, **shape)
AutoModelForCausalLM.from_config(config).save_pretrained("base")
"""
API_TRAIN = """
from gametape import api
backbone = api.Backbone(api.ModelSettings(name="base", micro_batch_tokens=4096))
api.train_sft(job := api.Job.of(backbone, list(api.Logs("data/logs.jsonl"))))
api.export_policy("mine", "sft", job)
"""
API_REPLY = """
from gametape import api
logs = api.Logs("data/logs.jsonl")
asked = [episode.get_conversation_before(episode.turns[-1]) for episode in logs]
api.Export("outputs/export/ilql").policy("guided").reply(asked)
"""
COMMANDS = [
    "dvc repro",
    "gametape --help",
    "gametape init another",
    "gametape inspect data/logs.jsonl",
    "gametape inspect data/logs.jsonl --tokens",
    "gametape explain data/logs.jsonl --json",
    "gametape chat",
    "gametape compare",
    "gametape retrain",
    "gametape merge archer merged",
    "gametape promote 1 --reason timing",
]


def generate_conversations(count: int) -> Iterator[list[dict[str, str]]]:
    """One to three turns of random words, so that hardly two are alike."""
    rng = random.Random(0)
    for _ in range(count):
        roles = ["user", "assistant"] * rng.randint(1, 3)
        yield [{"role": role, "content": " ".join(rng.choices(WORDS, k=5))} for role in roles]


def write_logs(logs: Project, episodes: int) -> None:
    with (logs.folder / "data/logs.jsonl").open("w") as file:
        for messages in generate_conversations(episodes):
            reward = sum(message["content"].count("refund") for message in messages[1::2])
            print(json.dumps({"messages": messages, "reward": reward}), file=file)
    time_command(logs, "python", "-c", MAKE_BASE)


def time_stages(own: Project, overlay: Mapping[str, Any], *chosen: str) -> Figures:
    """After changing some settings: those whose names begin in these ways, or else all."""
    with chdir(own.folder):
        update_params_file(paths.PARAMS, overlay)
        names = [name for name in load_stage_definitions() if name.startswith(chosen or "")]
    for name in names:
        yield name, time_command(own, "dvc", "repro", "--single-item", name)


def time_optional_stages(logs: Project) -> Figures:
    """Those that the default settings leave out, but for self-play."""
    with run_mock_endpoint("thanks") as url:
        overlay = {
            "methods": ["mc"],
            "simulated_users": ["clone", "endpoint"],
            "user_endpoint": {"url": url, "model": "any", "persona": "You are a customer."},
            "rewards": {"components": {"outcome": RULE}},
        }
        figures = dict(time_stages(logs, overlay, "check", "train", "user", "export@", "evaluate"))
    del figures["check"]
    figures["evaluate, with both users"] = figures.pop("evaluate")
    yield from figures.items()


def time_league(table: Project, games: int) -> Figures:
    """Two generations of Kuhn poker. Its simulator also gives the gate something to play."""
    sizes = {"rollouts": games, "distil_games": games, "payoff_games": games // 4}
    overlay = {
        "league": sizes | {"generations": 2, "distil": {"batch_size": 128, "epochs": 1.0}},
        "evaluation": {"episodes": games},
    }
    for name, figures in time_stages(table, overlay):
        if name.endswith("league") or name in ("evaluate", "promote"):
            yield f"{name}, Kuhn poker", figures


def time_commands(logs: Project, episodes: int) -> Figures:
    said = "".join(
        f"{said[0]['content']}\n/new\n" for said in generate_conversations(episodes // 200)
    )
    for command in COMMANDS:
        yield command, time_command(logs, *shlex.split(command), said=said * ("chat" in command))
    # A second version, so that there is a promotion to undo.
    update_params_file(logs.folder / paths.PARAMS, {"decoding": {"max_new_tokens": 20}})
    time_command(logs, "dvc", "repro", "--single-item", "export", "promote")
    time_command(logs, "gametape", "promote", "2", "--reason", "timing")
    yield "gametape rollback", time_command(logs, "gametape", "rollback")
    yield "API: read, clone, export", time_command(logs, "python", "-c", API_TRAIN)
    yield "API: a guided reply to each", time_command(logs, "python", "-c", API_REPLY)


def time_servers(logs: Project, episodes: int) -> Figures:
    start = time.perf_counter()
    with run_server(logs, "gametape ui"):
        yield "gametape ui", get_elapsed_time(start)
    asked = [{"messages": said[:-1]} for said in generate_conversations(episodes // 10)]
    store, start = "MLFLOW_TRACKING_URI=sqlite:///mlruns/mlflow.db", time.perf_counter()
    serve = "mlflow models serve --model-uri models:/gametape@champion --env-manager local"
    with run_server(logs, f"env {store} {serve}") as address:
        for name, rows in (("start", asked[:1]), ("one", asked[1:2]), ("a tenth of them", asked)):
            body, kind = json.dumps({"inputs": rows}).encode(), {"Content-Type": "application/json"}
            urlopen(Request(f"{address}/invocations", body, kind)).close()
            yield f"served: {name}", get_elapsed_time(start)
            start = time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="not needed")
    parser.add_argument("--episodes", type=int, default=2000, help="in the smaller logs")
    parser.add_argument("--most", type=int, default=1_000_000, help="to read and label only; or 0")
    given = parser.parse_args()

    result: dict[int, dict[str, Any]] = {}
    for episodes in (given.episodes, 10 * given.episodes):
        with open_project("smoke", None) as logs:
            write_logs(logs, episodes)
            result[episodes] = own = dict(time_stages(logs, SETTINGS))
            own.update(chain(time_commands(logs, episodes), time_servers(logs, episodes)))
            own.update(time_optional_stages(logs))
        with open_project("kuhn", None) as table:
            own.update(time_league(table, episodes))
        print(result[episodes], file=sys.stderr)
    if given.most:
        with open_project("smoke", None) as logs:
            write_logs(logs, given.most)
            result[given.most] = dict(
                time_stages(logs, SETTINGS, "check", "trajectories", "rewards")
            )
    print(f"{'episodes':<42}" + "".join(f"{episodes:>18,}" for episodes in result))
    for name in result[given.episodes]:
        cells = (own[name] for own in result.values() if name in own)
        shown = (f"{c['seconds']:>8} s{c.get('peak_gb', '-'):>5} GB" for c in cells)
        print(f"{name:<42}{''.join(shown)}")
    print(json.dumps(result))


if __name__ == "__main__":
    main()

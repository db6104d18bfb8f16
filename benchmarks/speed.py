"""gametape's speed beside its peers', on the CPU. Each side has its own process."""

import argparse
import json
import os
import pkgutil
import resource
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from sides import work as workloads
from sides.work import NEW_TOKENS, SMOL, Work

from gametape.stages.startup import silence_libraries

Case = tuple[str, str, str, Work]
"""The key that it counts for, its name, the peer's `module:function`, and the work."""


def generate_cases(gpt2: str, data: Path | None, repeats: int) -> Iterator[Case]:
    replies = workloads.generate_random_dialogues(32, range(1, 2), range(20, 56))
    dialogues = workloads.generate_random_dialogues(8, range(3, 13), range(10, 21))
    for name, own in (("32 replies", replies), ("8 dialogues", dialogues)):
        yield "ilql_step", name, "plain:ilql", Work(own, gpt2, len(own), repeats)
    for size in (1, 32):
        work = Work(replies[: max(size, 2)], gpt2, size, repeats)
        yield "guided_decoding", f"batch {size}", "plain:decoding", work
    desk = Work(workloads.generate_helpdesk_dialogues(64 * (repeats + 1)), SMOL, 64, repeats)
    yield "sft_shared", "helpdesk", "trl_sft:sft", desk
    if data:
        camp = Work(workloads.load_negotiations(data, 4 * (repeats + 1)), SMOL, 4, repeats)
        yield "sft_dialogue", "casino", "trl_sft:sft", camp
        cities = Work(workloads.load_cities(data, 4), gpt2, 32, repeats)
        yield "archer_step", "guess_my_city", "plain:archer", cities


def run_in_subprocess(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_side(side: str, work: Work) -> dict[str, float]:
    timing = pkgutil.resolve_name(f"sides.{side}")(work)
    return timing | {"gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="with casino.jsonl and guess_my_city.jsonl")
    parser.add_argument("--repeats", type=int, default=3, help="after one that warms up")
    parser.add_argument("--only", nargs="+", metavar="KEY", help="as in ilql_step")
    options = parser.parse_args()
    silence_libraries()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    (peak, dtype), rows, factors = (
        run_in_subprocess(workloads.measure_matmul_rate),
        [],
        dict[str, float](),
    )
    print(f"All in {dtype}, whose matrix products reach {peak / 1e9:.0f} GFLOP/s.")
    print("Rates are tokens a second; ArCHer's, turns.")
    print(f"{'':<31}{'ours':>8}{'peer':>8}{'factor':>8}{'of peak':>9}{'our GB':>8}{'peer GB':>9}")
    with tempfile.TemporaryDirectory() as gpt2:
        run_in_subprocess(workloads.save_gpt2, Path(gpt2))
        for key, name, side, work in generate_cases(gpt2, options.data, options.repeats):
            if options.only and key not in options.only:
                continue
            kind = side.partition(":")[2]
            ours, peer = (
                run_in_subprocess(measure_side, f"ours:{kind}", work),
                run_in_subprocess(measure_side, side, work),
            )
            amount = {"decoding": NEW_TOKENS, "archer": 1}.get(
                kind
            ) or workloads.compute_mean_token_count(work)
            rates = [amount * work.batch_size / own["seconds"] for own in (ours, peer)]
            share = ours["operations_per_second"] / peak
            gains = {key: rates[0] / rates[1]}
            gains |= {"ilql_memory": peer["gb"] / ours["gb"]} if kind == "ilql" else {}
            factors |= {k: round(min(gain, factors.get(k, gain)), 2) for k, gain in gains.items()}
            rows.append({"key": key, "case": name, "peer_side": side, "ours": ours, "peer": peer})
            print(
                f"{f'{key}, {name}':<31}{rates[0]:8.4g}{rates[1]:8.3g}{gains[key]:8.1f}"
                f"{share:9.0%}{ours['gb']:8.2f}{peer['gb']:9.2f}",
                flush=True,
            )
    print(json.dumps(factors | {"dtype": dtype, "gflops": round(peak / 1e9), "cases": rows}))


if __name__ == "__main__":
    main()

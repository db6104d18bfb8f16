"""Runs the pipeline as a user would, and reports what it measured."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from gametape.jsonfile import read_json
from gametape.pipeline import paths
from gametape.pipeline.config.params import update_params_file
from gametape.pipeline.runtime.environment import get_activated_environment

Scores = dict[str, dict[str, Any]]


class Project:
    def __init__(self, folder: Path, preset: str) -> None:
        self.folder, self.seconds = folder, 0.0
        if not (folder / paths.PARAMS).exists():
            self._call("gametape", "init", ".", "--preset", preset)

    def run(self, overlay: Mapping[str, Any], target: str = "evaluate") -> Scores:
        """As `reproduce`, and give each policy's scores."""
        self.reproduce(overlay, target)
        return read_json(self.folder / paths.EVALUATION / paths.METRICS)

    def reproduce(self, overlay: Mapping[str, Any], target: str) -> None:
        """Change some settings, and run up to `target`."""
        update_params_file(self.folder / paths.PARAMS, overlay)
        start = time.perf_counter()
        self._call("dvc", "repro", target)
        self.seconds = time.perf_counter() - start

    def ask(self, *arguments: str) -> str:
        """What a `gametape` command prints."""
        return self._call("gametape", *arguments, output=subprocess.PIPE)

    def _call(self, *command: str, output: Any = sys.stderr) -> str:
        self.folder.mkdir(parents=True, exist_ok=True)
        return subprocess.run(
            command, stdout=output, text=True, check=True, **self.subprocess_options
        ).stdout

    @property
    def subprocess_options(self) -> dict[str, Any]:
        """Return the working directory and environment of the commands."""
        return {"cwd": self.folder, "env": get_activated_environment()}


def create_parser(
    description: str | None, seeds: Sequence[int], data: str | None = None
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    about = f"the folder with {data}; without it, the built-in task" if data else "not needed"
    parser.add_argument("--data", type=Path, metavar="DIR", help=about)
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds, help="of training")
    parser.add_argument("--keep", type=Path, help="leave the project here; it goes on from there")
    return parser


@contextmanager
def open_project(preset: str, keep: Path | None) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as scratch:
        yield Project(keep or Path(scratch), preset)


def summarise_scores(runs: Mapping[int, Scores]) -> dict[str, Any]:
    """Print each seed's returns. Give each policy's mean over the seeds, and the runs."""
    for seed, scores in runs.items():
        for policy, score in scores.items():
            interval = f"[{score['low']:.3f}, {score['high']:.3f}]"
            print(f"seed {seed}  {policy:<18}{score['return']:7.3f}  {interval}")
    policies = next(iter(runs.values()))
    means = {p: round(fmean(scores[p]["return"] for scores in runs.values()), 4) for p in policies}
    keys = ("return", "low", "high")
    each = {p: [[round(s[p][key], 4) for key in keys] for s in runs.values()] for p in policies}
    return means | {"seeds": list(runs), "intervals": each}

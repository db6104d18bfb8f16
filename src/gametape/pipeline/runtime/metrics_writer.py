"""Writes a stage's metrics and loss curves, in the formats that DVC displays."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gametape.jsonfile import write_json
from gametape.metrics_recorder import MetricPoint, format_metrics
from gametape.pipeline.paths import CURVES, METRICS


def write_metrics(output_directory: Path, metrics: Mapping[str, float]) -> None:
    """Write and print `metrics`, grouped by the part of each key before its last slash."""
    sections: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for key, value in metrics.items():
        section, _, name = key.rpartition("/")
        sections[section][name] = value
    write_json(output_directory / METRICS, sections)
    for section, values in sections.items():
        print(f"  {section}: {format_metrics(values)}")


def write_curves(output_directory: Path, points: Iterable[MetricPoint]) -> None:
    """Write one CSV file for each phase's training loss, and one for its held-out loss."""
    directory, curves = output_directory / CURVES, defaultdict(list)
    directory.mkdir(exist_ok=True)  # DVC expects it even if every phase was skipped
    for point in points:
        for metric, suffix in (("loss", ""), ("held_out_loss", "_held_out")):
            if metric in point.values:
                curves[point.phase + suffix].append((point.step, point.values[metric]))
    for name, rows in curves.items():
        write_csv(directory / f"{name}.csv", ("step", "loss"), rows)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])

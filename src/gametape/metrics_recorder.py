"""Collects the metrics of library code, independently of MLflow and DVC."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class MetricPoint:
    """Named values at one step of one training phase."""

    phase: str
    step: int
    values: Mapping[str, float]


@dataclass
class MetricsRecorder:
    """Final metrics and learning curves. `on_point` is called with each new point."""

    metrics: dict[str, float] = field(default_factory=dict)
    points: list[MetricPoint] = field(default_factory=list)
    on_point: Callable[[MetricPoint], None] | None = None

    def record_metrics(self, section: str, values: Mapping[str, float | None]) -> None:
        self.metrics |= {f"{section}/{k}": v for k, v in values.items() if v is not None}

    def record_point(self, point: MetricPoint) -> None:
        self.points.append(point)
        if self.on_point:
            self.on_point(point)


def format_metrics(metrics: Mapping[str, float]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {value:{',' if isinstance(value, int) else '.3g'}}"
        for name, value in metrics.items()
    )

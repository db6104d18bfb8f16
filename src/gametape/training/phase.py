"""A sequence of training steps that can be interrupted at any time and resumed."""

import math
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple
from typing import Any, Protocol

from torch import nn

from gametape import distributed
from gametape.metrics_recorder import MetricPoint, MetricsRecorder
from gametape.progress import create_progress_bar
from gametape.training.checkpoints import Checkpoint, Checkpoints, Tensors


class Stateful(Protocol):
    def state_dict(self) -> Tensors: ...

    def load_state_dict(self, state: Tensors, /) -> Any: ...


class Phase:
    """The constructor restores `weights` and `recorder` from the phase's checkpoint, if any.

    Each step's random state is derived from `seed` and the step number, so it is not stored.
    """

    def __init__(
        self,
        name: str,
        weights: nn.Module,
        seed: int,
        recorder: MetricsRecorder,
        checkpoints: Checkpoints | None,
    ) -> None:
        self.name, self.seed, self.completed_steps, self.finished = name, seed, 0, False
        self._weights, self._recorder = weights, recorder
        self._progress_bar: Any = None
        self._interrupted = False
        self._first_point_index = len(recorder.points)
        self._file = checkpoints and checkpoints.allocate_file(name)
        self._interval_seconds = checkpoints.interval_seconds if checkpoints else 0.0
        self._restored_parts: Mapping[str, Tensors] = {}
        if checkpoint := self._file and self._file.load():
            self._restored_parts, metadata = checkpoint.parts, checkpoint.metadata
            weights.load_state_dict(self._restored_parts["weights"])
            self.completed_steps, self.finished = metadata["done"], metadata["finished"]
            recorder.points += [MetricPoint(*point) for point in metadata["points"]]
            recorder.metrics |= metadata["metrics"]
            if distributed.get_rank() == 0:
                status = (
                    "already completed"
                    if self.finished
                    else f"resuming from step {self.completed_steps}"
                )
                print(f"  {name}: {status}", flush=True)
        distributed.seed_rank(seed, self.completed_steps)

    @contextmanager
    def iterate_steps(
        self, step_count: int, unit: str, **parts: Stateful
    ) -> Iterator[Iterator[int]]:
        """Yield an iterator over the remaining step numbers that saves checkpoints periodically.

        `parts` are the objects to save and restore in addition to the weights.
        """

        def generate_steps() -> Iterator[int]:
            last_save_time = time.monotonic()
            for step in range(self.completed_steps + 1, step_count + 1):
                self.completed_steps = step
                distributed.seed_rank(self.seed, step)
                yield step
                progress_bar.update()
                if self._file:
                    is_due = time.monotonic() - last_save_time >= self._interval_seconds
                    flags = distributed.gather_objects((is_due, bool(signals)))
                    any_due, any_interrupted = map(any, zip(*flags, strict=True))
                    if any_due or any_interrupted:
                        self._save_checkpoint(
                            {name: part.state_dict() for name, part in parts.items()}
                        )
                        last_save_time = time.monotonic()
                    if any_interrupted:
                        raise KeyboardInterrupt

        for name, part in parts.items() if self._restored_parts else ():
            part.load_state_dict(self._restored_parts[name])
        self._restored_parts = {}
        with (
            _defer_signals(bool(self._file)) as signals,
            create_progress_bar(self.name, step_count, unit) as progress_bar,
        ):
            progress_bar.update(self.completed_steps)
            self._progress_bar = progress_bar
            yield generate_steps()
        self._interrupted = bool(signals)

    def record_point(self, values: Mapping[str, float]) -> None:
        self._recorder.record_point(MetricPoint(self.name, self.completed_steps, values))
        if self._progress_bar is not None and "loss" in values:
            self._progress_bar.set_postfix(loss=f"{values['loss']:.3f}", refresh=False)

    def finish_phase(self, metrics: Mapping[str, float | None]) -> None:
        """Record `metrics`, and save a final checkpoint with the weights but no other parts."""
        self._recorder.record_metrics(self.name, metrics)
        self.finished = True
        self._save_checkpoint({})
        if self._interrupted:
            raise KeyboardInterrupt

    def _save_checkpoint(self, parts: Mapping[str, Tensors]) -> None:
        if self._file:
            metadata = {
                "done": self.completed_steps,
                "finished": self.finished,
                "points": [
                    astuple(point) for point in self._recorder.points[self._first_point_index :]
                ],
                "metrics": self._recorder.metrics,
            }
            self._file.save(Checkpoint({"weights": self._weights.state_dict(), **parts}, metadata))


def get_validation_steps(count: int, step_count: int) -> set[int]:
    """Return up to `count` evenly spaced step numbers, including the last step."""
    return {math.ceil(step_count * (i + 1) / count) for i in range(count)}


@contextmanager
def _defer_signals(enabled: bool) -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM so that a step can finish. A second SIGINT raises immediately."""
    received: list[int] = []

    def record_signal(signal_number: int, _frame: Any) -> None:
        if signal_number == signal.SIGINT and signal_number in received:
            raise KeyboardInterrupt
        received.append(signal_number)

    enabled = enabled and threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: signal.signal(signal_number, record_signal)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if enabled
    }
    try:
        yield received
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

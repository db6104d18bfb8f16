"""Synthetic free-text dialogue tasks, each with a logging policy and an optimal policy."""

from benchmarks.free_text_tasks.base import (
    INVALID,
    TASKS,
    FreeTextTask,
    generate_logs,
    generate_rollouts,
    get_evaluation_seeds,
    get_log_seeds,
    measure_constant_intent_gap,
    measure_explained_variance,
    measure_greedy_clone_gap,
    measure_scripted_return,
    measure_tabular_gap,
    write_logs,
)
from benchmarks.free_text_tasks.fundraising import Fundraising
from benchmarks.free_text_tasks.hotels import Hotels
from benchmarks.free_text_tasks.parcels import Parcels
from benchmarks.free_text_tasks.retention import Retention
from benchmarks.free_text_tasks.tutoring import Tutoring

__all__ = [
    "INVALID",
    "TASKS",
    "FreeTextTask",
    "Fundraising",
    "Hotels",
    "Parcels",
    "Retention",
    "Tutoring",
    "generate_logs",
    "generate_rollouts",
    "get_evaluation_seeds",
    "get_log_seeds",
    "measure_constant_intent_gap",
    "measure_explained_variance",
    "measure_greedy_clone_gap",
    "measure_scripted_return",
    "measure_tabular_gap",
    "write_logs",
]

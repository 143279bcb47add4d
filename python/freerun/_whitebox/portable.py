"""A task in the form that an executor's worker can compile for itself."""

from functools import partial
from typing import Any

from .._arrays import Array
from .._search import Objective, Portable
from .engine import Engine, Setup
from .specification import Specification
from .task import Task


def portable(task: Task) -> Portable[Task]:
    parts = task.experiments, task.variances, task.known
    return Portable(task, partial(_task, task.engine.spec, task.engine.feedback, parts), task.threads)


def portable_objective(task: Task, setup: Setup, lower: Array, upper: Array, guesses: Array) -> Portable[Objective]:
    return portable(task).mapped(partial(_objective, setup, lower, upper, guesses))


def _task(spec: Specification, feedback: Any, parts: tuple[Any, Any, Any], threads: int | None) -> Task:
    return Task(Engine(spec, feedback), *parts, threads)


def _objective(setup: Setup, lower: Array, upper: Array, guesses: Array, task: Task) -> Objective:
    return Objective(task.problem(setup), lower, upper, guesses)

"""A task in the form that an executor's worker can compile for itself."""

from functools import partial
from typing import Any

from ..._base.arrays import Array
from ..._engine.graph import Graph
from ..._engine.simulator import Setup, Simulator
from ..._engine.task import Task
from ..._search import Objective, Portable


def portable(task: Task) -> Portable[Task]:
    parts = task.experiments, task.variances, task.known
    return Portable(task, partial(_task, task.simulator.graph, task.simulator.feedback, parts), task.threads)


def portable_objective(task: Task, setup: Setup, lower: Array, upper: Array, guesses: Array) -> Portable[Objective]:
    return portable(task).mapped(partial(_objective, setup, lower, upper, guesses))


def _task(graph: Graph, feedback: Any, parts: tuple[Any, Any, Any], threads: int | None) -> Task:
    return Task(Simulator(graph, feedback), *parts, threads)


def _objective(setup: Setup, lower: Array, upper: Array, guesses: Array, task: Task) -> Objective:
    return Objective(task.problem(setup), lower, upper, guesses)

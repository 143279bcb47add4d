"""The default search's independent runs. The first decides whether a free run can follow the records at all."""

from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from ..._base.arrays import Array
from ..._base.errors import Interrupted
from ..._engine import kalman
from ..._engine.simulator import Setup
from ..._engine.task import Task
from ..._search import Control, Halted, Minima, Result, each_run
from . import chaos
from .default_search import DefaultSearch
from .polish import Estimate
from .portable import portable


class _End(NamedTuple):
    estimate: Estimate
    result: Result
    is_untrackable: bool = False
    """Whether the run gave up its task, and solved the one-step task in its place."""


class _Untrackable(Exception):
    """No free run can follow the records. The argument is the one-step fit."""


def search_by_default(
    task: Task, setup: Setup, open_holds: list[int], control: Control, may_filter: bool
) -> tuple[Task, Estimate, Result]:
    """Gives the task that was solved, with its best run."""
    one_run, runs = partial(_run, setup, open_holds, may_filter), range(control.options.runs)
    # An executor starts every run at once. In the rare case that the first changes the task, the rest start again.
    with closing(each_run(one_run, portable(task), runs, control)) as found:
        ends = [next(found)]
        if not ends[0].is_untrackable:
            ends += found
    if ends[0].is_untrackable:
        task = kalman.one_step_task(task)
        with suppress(Interrupted):
            ends += () if control.halt else each_run(one_run, portable(task), runs[1:], control)
    best = min(ends, key=lambda end: end.estimate.cost)
    return task, best.estimate, Result.of_runs([end.result for end in ends])


def _run(setup: Setup, open_holds: list[int], may_filter: bool, task: Task, control: Control, run: int) -> _End:
    def advice(ledger: Minima) -> Array:
        """A filter smooths the cost, so its estimate is a good start even where a free run can be fitted."""
        filtered = kalman.one_step_task(task)
        estimate, result = DefaultSearch(filtered, setup, open_holds, control, 0, ledger.evaluations).run(attempts=3)
        ledger.evaluations = result.evaluations
        if result.status in ("time", "interrupted"):
            raise Halted(result.status)
        point = kalman.without_gain(estimate.point, filtered)
        if chaos.explains_everything(filtered, estimate) and chaos.defies_free_runs(
            task, point, estimate.accurate_setup
        ):
            raise _Untrackable(_End(estimate, result, is_untrackable=True))
        return point

    search = DefaultSearch(task, setup, open_holds, control, run)
    try:
        return _End(*search.run(advice if may_filter and not run else None))
    except _Untrackable as untrackable:
        return untrackable.args[0]

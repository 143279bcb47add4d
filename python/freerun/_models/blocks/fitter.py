"""Some records, scaled to unit size, and Levenberg-Marquardt descents of chains on them."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.arrays import Array
from ..._data.experiment import Experiment
from ..._engine.graph import Graph
from ..._engine.simulator import Setup, Simulator
from ..._engine.task import Task
from ..._search import Control
from .chain import WIDE, Chain

EXACT = 1e-18
"""An NMSE this small is rounding."""
SHORT = 2000
"""Samples in the excerpt that starts are ranked on: about a hundred for each value."""
HELD = Setup(("zoh",))
ACROSS_JUMPS = [("central", 1e-4), ("central", 1e-5)]
"""A jump in a user's curve has no derivative, but a wide difference sees it move."""
_FORWARD, _TANGENTS = ("forward", 1e-10), ("tangents", 0.0)
"""Jacobians, fast or exact. The step is in the unit box, and takes half the digits of a value of about one."""
_SAMPLES_FOR_START = 500
"""Enough for all but the slowest transients, and few enough to fit at once after Ctrl-C."""
_SECONDS_PER_NODE = 1e-9
"""A graph's node takes less than this for one sample and one column of the Jacobian."""
_SECONDS_AFTER_INTERRUPT = 0.15
"""Leaves most of a second for building the model."""


class Trial(NamedTuple):
    chain: Chain
    cost: float = math.inf
    """The NMSE, on the fitter that it came from."""
    starts: Array | None = None
    """The states, with a row for each of that fitter's records."""


class KernelCache:
    """The compiled simulators that the fitters of one fit share. Every descent runs here, within the time limit."""

    def __init__(self, control: Control, threads: int | None) -> None:
        self.control, self.threads = control, threads
        self.evaluations = self.failures = 0
        self.is_hurried = False
        """Whether the time limit has made the search do less."""
        self._simulators: dict[Any, Simulator] = {}
        self._overtime_ends: float | None = None

    def simulator(self, key: Any, graph: Callable[[], Graph]) -> Simulator:
        if key not in self._simulators:
            self._simulators[key] = Simulator(graph())
        return self._simulators[key]

    def has_more_than(self, seconds: float) -> bool:
        """Whether there is time for an optional stage."""
        self.is_hurried |= self.control.seconds_left < seconds
        return self.control.seconds_left >= seconds

    def begin_overtime(self) -> None:
        """Lets descents go on after a halt, for half of what `control` allows. The rest is for building the model."""
        now = time.monotonic()
        seconds = _SECONDS_AFTER_INTERRUPT if self.control.is_interrupted else (self.control.polish_deadline - now) / 2
        self._overtime_ends = now + seconds

    def descend(
        self, task: Task, setup: Setup, starts: Any, jacobian: tuple[str, float], iterations: int, tolerance: float
    ) -> tuple[Array, list[float]]:
        """Levenberg-Marquardt from each row of `starts`: the ends and their costs. It may raise `Halted`.

        The extension has no clock, so when time is short it gets a few iterations at a time, and one at least.
        """
        if self._overtime_ends is None:
            self.control.check()
        deadline = self._overtime_ends or time.monotonic() + self.control.seconds_left
        points = np.array(starts)
        seconds = _SECONDS_PER_NODE * len(task.simulator.graph.nodes) * len(task.measured) * points.size
        before = np.full(len(points), np.inf)
        while True:
            count = int(np.clip((deadline - time.monotonic()) / seconds, 1, iterations))
            found, costs, evaluations = task.problem(setup).descend(points, jacobian, count, tolerance)
            points = found.reshape(points.shape)
            self.evaluations += evaluations
            is_late = time.monotonic() >= deadline
            self.is_hurried |= count < iterations and is_late
            iterations -= count
            if not iterations or is_late or (costs >= (1 - tolerance) * before).all():
                return points, costs.tolist()
            before = costs


@dataclass(eq=False)
class ChainFitter:
    """Fits chains to some records by least output error."""

    records: Sequence[Experiment]
    kernels: KernelCache
    lead: int
    """So many first outputs of each record count for nothing, so that any delay up to that is judged alike."""
    setup: Setup = HELD
    whitener: tuple[float, ...] = (1.0,)
    """An FIR filter that the errors pass through before they are squared."""

    def __post_init__(self) -> None:
        self.samples = sum(int((record.shares()[self.lead :] > 0).sum()) for record in self.records)
        self._latest: tuple[Any, Task] | None = None

    def excerpt(self, samples: int) -> Self:
        """With about that many samples, from where the output moves most."""
        # To save under a quarter of the work is not worth a second fit on the whole.
        if sum(map(len, self.records)) <= 1.3 * (samples + self.lead):
            return self
        kept = list[Experiment]()
        for record in sorted(self.records, key=len, reverse=True):
            room = samples - sum(map(len, kept))
            if room > samples / 4:  # A scrap would add more unknown states than it is worth.
                kept.append(_most_excited(record, room + self.lead))
        # Halves are fitted on two threads at once, which pays for long ones.
        if len(kept) == 1 and samples > 10_000:
            kept = [kept[0][: len(kept[0]) // 2], kept[0][len(kept[0]) // 2 :]]
        return replace(self, records=kept)

    def with_late_records_at_rest(self, trial: Trial) -> Trial:
        """A record whose outputs begin late starts at rest, unless its states gain twice what AIC asks of them."""
        for row, record in enumerate(self.records):
            if trial.starts is not None and first_gap(record[self.lead :]):
                starts = trial.starts.copy()
                starts[row] = 0
                cost = self.cost(Trial(trial.chain, starts=starts))
                if cost < trial.cost * (1 + 4 * starts.shape[1] / self.samples) + EXACT:
                    trial = Trial(trial.chain, cost, starts)
        return trial

    def shifted(self, delay: int) -> list[Experiment]:
        """Each record from its lead on, with the inputs that reach it after that delay."""
        first = self.lead - delay
        return [replace(r[self.lead :], inputs=(r.inputs[0][first : len(r) - delay],)) for r in self.records]

    def task(self, chain: Chain) -> Task:
        if not self._latest or self._latest[0] != chain.form:
            key = chain.form[1:], self.whitener
            simulator = self.kernels.simulator(key, lambda: chain.graph(WIDE, chain.ranges(), self.whitener))
            records = [replace(r, measured=whitened(r.measured, self.whitener)) for r in self.shifted(chain.delay)]
            self._latest = chain.form, Task(simulator, records, np.ones(1), threads=self.kernels.threads)
        return self._latest[1]

    def point(self, trial: Trial) -> Array:
        shape = len(self.records), len(trial.chain.states)
        starts = trial.starts if trial.starts is not None and trial.starts.shape == shape else np.zeros(shape)
        return self.task(trial.chain).point_at(np.nan_to_num(np.r_[trial.chain.values, starts.ravel()]))

    def trial(self, chain: Chain, point: Array, cost: float) -> Trial:
        values, starts = np.split(self.task(chain).unknowns_at(point[None])[0], [len(chain.values)])
        return Trial(chain.with_values(values.tolist()), cost, starts.reshape(len(self.records), -1))

    def descend(self, trials: list[Trial], steps: int, tolerance: float = 1e-4, exact: bool = False) -> list[Trial]:
        """Where each ends, best first. Those of one form go through the vector lanes together.

        `tolerance` is the least share of the cost that a step must save. The default is enough to rank trials, a tenth
        of it to compare sizes, and a hundredth for a result. With `exact`, the Jacobian is by tangents.
        """
        ends = list[Trial]()
        for form in dict.fromkeys(trial.chain.form for trial in trials):
            group = [trial for trial in trials if trial.chain.form == form]
            task = self.task(group[0].chain)
            points = np.array([self.point(trial) for trial in group])
            jacobian = _TANGENTS if exact else _FORWARD
            for each in [*ACROSS_JUMPS, jacobian] if task.simulator.switches else [jacobian]:
                points, costs = self.kernels.descend(task, self.setup, points, each, steps, tolerance)
            self.kernels.failures += costs.count(math.inf)
            ends += [self.trial(group[0].chain, point, cost) for point, cost in zip(points, costs, strict=True)]
        return sorted(ends, key=lambda trial: trial.cost)

    def adopt(self, trials: Sequence[Trial], iterations: int) -> list[Trial]:
        """The same for trials from other records, whose starts say nothing here."""
        return self.descend([Trial(trial.chain) for trial in trials], iterations)

    def with_starts(self, chain: Chain) -> Trial:
        """Fits nothing but the states, to the first samples of each record. They act almost linearly."""
        starts = np.zeros((len(self.records), len(chain.states)))
        if chain.states:
            simulator = Simulator(chain.graph(WIDE))
            for row, record in zip(starts, self.shifted(chain.delay), strict=True):
                task = Task(simulator, [record[:_SAMPLES_FOR_START]], np.ones(1), threads=1)
                found, _, _ = task.problem(HELD).descend(task.point_at(row)[None], _TANGENTS, 3, 1e-3)
                row[:] = task.unknowns_at(found[None])
        return Trial(chain, starts=starts)

    def cost(self, trial: Trial) -> float:
        return float(self.task(trial.chain).problem(self.setup).costs(self.point(trial)[None])[0])

    def residuals(self, trial: Trial) -> Array:
        """The records' end to end, and NaN where a sample does not count."""
        task = self.task(trial.chain)
        return (task.measured - np.concatenate([run.outputs for run in task.runs(self.point(trial), self.setup)]))[:, 0]

    def signals(self, trial: Trial) -> Array:
        """A row for the input of each block, along all the records."""
        task = self.task(trial.chain)
        simulator = Simulator(task.simulator.graph.observing(task.simulator.graph.hidden))
        pairs = zip(task.experiments, task.values(self.point(trial)), strict=True)
        return np.hstack([np.vstack([e.inputs, simulator.run(e, HELD, values).outputs.T]) for e, values in pairs])


def whitened(signal: Any, whitener: Sequence[float]) -> Array:
    """As a column, with NaN where a sample that it needs is missing."""
    padded = np.r_[np.full(len(whitener) - 1, np.nan), np.ravel(signal)]
    return np.convolve(padded, whitener, "valid").astype(float)[:, None]


def first_gap(record: Experiment) -> int:
    return int(np.argmax(record.shares()[:, 0] > 0))


def _most_excited(record: Experiment, samples: int) -> Experiment:
    """Of 16 windows, the one whose output has most energy. The first counts double, as it often starts at rest."""
    squares = np.nan_to_num(np.square(np.asarray(record.measured))) * (record.shares() > 0)
    firsts = np.linspace(0, max(len(record) - samples, 0), 16).astype(int)
    first = max(firsts, key=lambda first: squares[first : first + samples].sum() * (2 if first == 0 else 1))
    return record[first : first + samples]

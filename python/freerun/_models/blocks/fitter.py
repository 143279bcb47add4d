"""Some records, scaled to unit size, and Gauss-Newton descents of chains on them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ... import _core
from ..._base.arrays import Array
from ..._base.param import Param
from ..._data.experiment import Experiment
from ..._engine.simulator import Setup, Simulator
from ..._engine.task import Task
from .chain import WIDEST, Chain
from .filters import Filter

EXACT = 1e-18
"""An NMSE this small is rounding."""
HELD = Setup(("zoh",))
# In the unit box. For a value of about one, that is half the digits.
_QUICK, _TRUE = ("forward", 1e-10), ("tangents", 0.0)
# A jump in a user's curve has no tangent, and a wide difference sees it move.
ACROSS_JUMPS = [("central", 1e-4), ("central", 1e-5)]
_EARLY, _SAMPLES_FOR_START = 20, 500
_MOST_BEND, _MOST_VALUE, _MOST_STATE = 4.0, 3.0, 1e-3


class Trial(NamedTuple):
    chain: Chain
    cost: float = math.inf
    """The NMSE, on the fitter that it came from."""
    starts: Array | None = None
    """The states, with a row for each of that fitter's records."""


@dataclass
class KernelCache:
    """What the fitters of one fit share."""

    threads: int | None
    evaluations: int = 0
    failures: int = 0

    def __post_init__(self) -> None:
        self._simulators: dict[Any, Simulator] = {}

    def simulator(self, chain: Chain, whitener: tuple[float, ...]) -> Simulator:
        if (key := (chain.form[1:], whitener)) not in self._simulators:
            states = [Param(-WIDEST, WIDEST)] * len(chain.states)
            self._simulators[key] = chain.as_equations(states, True, whitener)._simulator
        return self._simulators[key]


@dataclass(eq=False)
class ChainFitter:
    records: Sequence[Experiment]
    kernels: KernelCache
    lead: int
    """So many first outputs of each record count for nothing, so that any delay up to that is judged alike."""
    setup: Setup = HELD
    whitener: tuple[float, ...] = (1.0,)
    """A moving average that the errors pass through before they are squared."""

    def __post_init__(self) -> None:
        self.samples = sum(int((record.shares()[self.lead :] > 0).sum()) for record in self.records)
        self._latest: tuple[Any, Task] | None = None

    def excerpt(self, samples: int) -> Self:
        """With about that many samples, from where the output moves most."""
        if sum(map(len, self.records)) <= 1.3 * (samples + self.lead):
            return self
        kept, room = list[Experiment](), samples
        for record in sorted(self.records, key=len, reverse=True):
            if room > samples / 4:
                kept.append(_liveliest(record, room + self.lead))
                room -= len(kept[-1])
        # Halves are fitted on two threads at once.
        if len(kept) == 1 and samples > 10_000:
            kept = [kept[0][: len(kept[0]) // 2], kept[0][len(kept[0]) // 2 :]]
        return replace(self, records=kept)

    def from_first_outputs(self) -> Self:
        """Without the samples before each record's first measured one, during which its states could be anything."""
        gaps = ((record, max(_first_gap(record) - self.lead, 0)) for record in self.records)
        return replace(self, records=[record[gap:] for record, gap in gaps if record.shares()[self.lead :].any()])

    def tamed(self, trial: Trial) -> Trial:
        """Starts at rest each record whose outputs begin too late to say otherwise."""
        for row, record in enumerate(self.records):
            if trial.starts is not None and _first_gap(record[self.lead :]):
                starts = np.where(np.arange(len(self.records))[:, None] == row, 0.0, trial.starts)
                rested = Trial(trial.chain, self.cost(Trial(trial.chain, starts=starts)), starts)
                if rested.cost < trial.cost * (1 + 4 * starts.shape[1] / self.samples) + EXACT:
                    trial = rested
        return trial

    def weighted(self, factors: Sequence[Array]) -> Self:
        records = [replace(r, weights=r.shares() * f[:, None]) for r, f in zip(self.records, factors, strict=True)]
        return replace(self, records=records)

    def shifted(self, delay: int) -> list[Experiment]:
        """Each record from its lead on, with the inputs that reach it after that delay."""
        return [
            replace(record[self.lead :], inputs=(record.inputs[0][self.lead - delay : len(record) - delay],))
            for record in self.records
        ]

    def task(self, chain: Chain) -> Task:
        if not self._latest or self._latest[0] != chain.form:
            simulator, records = self.kernels.simulator(chain, self.whitener), self.shifted(chain.delay)
            records = [replace(r, measured=whitened(r.measured, self.whitener)) for r in records]
            self._latest = (
                chain.form,
                Task(simulator, records, np.ones(1), threads=self.kernels.threads),
            )
        return self._latest[1]

    def point(self, trial: Trial) -> Array:
        task, shape = self.task(trial.chain), (len(self.records), len(trial.chain.states))
        starts = trial.starts if trial.starts is not None and trial.starts.shape == shape else np.zeros(shape)
        return task.point_at(np.nan_to_num(np.r_[trial.chain.values, starts.ravel()]))

    def trial(self, chain: Chain, point: Array, cost: float) -> Trial:
        values, count = self.task(chain).unknowns_at(point[None])[0], len(chain.values)
        return Trial(chain.with_values(values[:count].tolist()), cost, values[count:].reshape(len(self.records), -1))

    def problem(self, chain: Chain) -> _core.Problem:
        return self.task(chain).problem(self.setup)

    def descend(
        self, trials: Sequence[Trial], iterations: int, tolerance: float = 1e-4, is_final: bool = False
    ) -> list[Trial]:
        """Where each ends, best first. Those of one form go through the lanes together."""
        groups, ends = defaultdict[Any, list[Trial]](list), list[Trial]()
        for trial in trials:
            groups[trial.chain.form].append(trial)
        for group in groups.values():
            chain, points = group[0].chain, np.array([self.point(trial) for trial in group])
            for slopes in [
                *(ACROSS_JUMPS if self.task(chain).simulator.switches else []),
                _TRUE if is_final else _QUICK,
            ]:
                found, costs, evaluations = self.problem(chain).descend(points, slopes, iterations, tolerance)
                points = found.reshape(points.shape)
                self.kernels.evaluations += evaluations
            self.kernels.failures += int(np.isinf(costs).sum())
            ends += [self.trial(chain, point, cost) for point, cost in zip(points, costs.tolist(), strict=True)]
        return sorted(ends, key=lambda trial: trial.cost)

    def restarted(self, trial: Trial) -> Trial:
        """Tries other states if the records begin badly. A curve that turns back gives them several minima."""
        squares = np.nan_to_num(self.residuals(trial) ** 2)
        is_early = np.concatenate([np.arange(len(record) - self.lead) < _EARLY for record in self.records])
        if trial.starts is None or not squares[is_early].mean() > 3 * squares.mean() > EXACT:
            return trial
        others = [-trial.starts, *np.random.default_rng(0).normal(size=(6, *trial.starts.shape))]
        best = self.descend([trial._replace(starts=starts) for starts in others], 8)[0]
        return self.descend([best], 30, 1e-5)[0] if best.cost < trial.cost else trial

    def honest(self, trial: Trial) -> Trial:
        """Without the credit for a lasting free oscillation, started far beyond anything that the input excites."""
        poles = np.concatenate([np.roots(block.denominator) for block in trial.chain.filters.values()])
        if trial.starts is None or np.abs(poles).max(initial=0) ** (max(map(len, self.records)) / 10) < 1 / math.e:
            return trial
        limits = (
            3
            + 3
            * np.abs(self.signals(Trial(trial.chain))[len(trial.chain.blocks) :]).max(axis=1)[: trial.starts.shape[1]]
        )
        held = trial._replace(starts=np.clip(trial.starts, -limits, limits))
        return held._replace(cost=self.cost(held)) if (np.abs(trial.starts) > limits).any() else trial

    def adopt(self, trials: Sequence[Trial], iterations: int, tolerance: float = 1e-4) -> list[Trial]:
        """The same for trials from other records, whose starts say nothing here."""
        return self.descend([Trial(trial.chain) for trial in trials], iterations, tolerance)

    def box(self, chain: Chain) -> tuple[Array, Array]:
        """The corners of the part of the unit box that is worth a population's search. Every point in it is stable."""
        reach = []
        for block in chain.blocks:
            if isinstance(block, Filter):
                reach += [_MOST_BEND] * len(block.bends) + [max(1.0, 2 * np.abs(block.taps).max())] * len(block.taps)
            else:
                reach += [np.inf if block.is_users else _MOST_VALUE] * len(block.values)
        reach += [1.0] * chain.has_offset + [_MOST_STATE] * (len(chain.states) * len(self.records))
        return self.task(chain).point_at(-np.array(reach)), self.task(chain).point_at(np.array(reach))

    def with_starts(self, chain: Chain) -> Trial:
        """Fits nothing but the states, to the first samples of each record."""
        simulator = chain.as_equations([Param(-WIDEST, WIDEST)] * len(chain.states), is_free=False)._simulator
        starts = np.zeros((len(self.records), len(chain.states)))
        for row, record in zip(starts, self.shifted(chain.delay) if chain.states else (), strict=False):
            task = Task(simulator, [record[:_SAMPLES_FOR_START]], np.ones(1), threads=1)
            row[:] = task.unknowns_at(task.problem(HELD).descend(np.full((1, len(row)), 0.5), _TRUE, 3, 1e-3)[0][None])
        return Trial(chain, starts=starts)

    def cost(self, trial: Trial) -> float:
        return float(self.problem(trial.chain).costs(self.point(trial)[None])[0])

    def residuals(self, trial: Trial) -> Array:
        """The records' end to end, and NaN where a sample does not count."""
        task = self.task(trial.chain)
        return (task.measured - np.concatenate([run.outputs for run in task.runs(self.point(trial), self.setup)]))[:, 0]

    def signals(self, trial: Trial) -> Array:
        """A row for the input of each block, and then for each state, along all the records."""
        task = self.task(trial.chain)
        graph = task.simulator.graph
        simulator = Simulator(graph.observing([*graph.hidden, *graph.state_places]))
        pairs = zip(task.experiments, task.values(self.point(trial)), strict=True)
        return np.hstack([np.vstack([e.inputs, simulator.run(e, HELD, values).outputs.T]) for e, values in pairs])


def whitened(signal: Any, whitener: Sequence[float]) -> Array:
    """As a column, with NaN where a sample that it needs is missing."""
    return np.convolve(np.r_[np.full(len(whitener) - 1, np.nan), np.ravel(signal)], whitener, "valid").astype(float)[
        :, None
    ]


def _first_gap(record: Experiment) -> int:
    return int(np.argmax(record.shares()[:, 0] > 0))


def _liveliest(record: Experiment, samples: int) -> Experiment:
    assert record.measured is not None
    squares = np.nan_to_num(record.measured[:, 0] ** 2) * (record.shares()[:, 0] > 0)
    firsts = np.linspace(0, max(len(record) - samples, 0), 16).astype(int)
    # The start is as good as any, unless it is much quieter.
    first = firsts[np.argmax([squares[first : first + samples].sum() * (2 if first == 0 else 1) for first in firsts])]
    return record[first : first + samples]

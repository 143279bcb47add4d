"""The fixed step that a differential equation is exported with."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, unknown_name, warn, whole_number
from .._data import HOLDS, Data, Records, as_records
from .._data.experiment import Experiment
from .._engine.graph import MOST_SUBSTEPS
from .._engine.simulator import Setup
from .._engine.stepping import Checked, check, simulation_allowance
from .._engine.system import System

# Long enough for the slowest of its steps, which last about 50 samples, to come several times.
_PROBE_SAMPLES = 512
# How many times shorter than the fit's own a step is made, where it cannot be checked.
_MARGIN = 4


class Request(NamedTuple):
    dt: float | None
    hold: str | Mapping[str, str] | None
    substeps: int | None
    data: Records | None


class Stepping(NamedTuple):
    holds: tuple[str, ...]
    substeps: int
    scheme: str
    basis: str
    """How the step was chosen, in words."""


def stepping(system: System, request: Request) -> Stepping:
    if request.dt is None:
        raise FreerunError("A differential equation needs a sample time to be exported. Give dt=.")
    simulator, graph, values = system.simulator, system.graph, system.values
    setup = replace(system.setup, holds=_holds(system, request.hold))
    fixed = graph.substeps if request.substeps is None else whole_number(request.substeps, "substeps", 1, MOST_SUBSTEPS)

    def made(substeps: int, runs: list[Experiment], setup: Setup, basis: str) -> Stepping:
        setup = replace(setup, step=request.dt / substeps)  # type: ignore[operator]
        is_stiff = not graph.integrator and any(simulator.run(run, setup, values).was_stiff for run in runs)
        scheme = graph.integrator or ("rosenbrock" if is_stiff else setup.integrator)
        return Stepping(setup.holds, substeps, scheme, basis)

    def allowance(outputs: Array, substeps: int) -> Array:
        return simulation_allowance(outputs, simulator, substeps)

    def finer(checked: Checked, runs: list[Experiment], basis: str) -> Stepping:
        # `simulate` gives the run from one halving past the coarsest step that passed.
        substeps = simulator.substeps(runs[0], checked.setup) * (1 if checked.unsettled else 2)
        return made(min(substeps, MOST_SUBSTEPS), runs, checked.setup, basis)

    given = [] if request.data is None else [_retimed(system, each, request.dt) for each in as_records(request.data)]
    probes = _probes(system, setup, request.dt)
    if fixed:
        return made(fixed, given or [next(probes)], setup, "as stated, and not checked")
    if given:
        checked = check(simulator, given, [values] * len(given), setup, allowance)
        if checked.diverged_at is not None:
            raise FreerunError(f"The model diverges at sample {checked.diverged_at} of data, so no step suits it.")
        if checked.unsettled:
            warn("The run on data still changes with a finer step, at the limit of refinement. It may be chaotic.")
        return finer(checked, given, "the finest tried" if checked.unsettled else "checked on the given records")
    unsettled = None
    for probe in probes:
        checked = check(simulator, [probe], [values], setup, allowance)
        if checked.diverged_at is None and not checked.unsettled:
            return finer(checked, [probe], "checked on a test signal")
        unsettled = unsettled if checked.diverged_at is not None else (checked, [probe])
    if unsettled and not system.training:
        warn("The run on a test signal still changes at the finest step, which is used. Give data= or substeps=.")
        return finer(*unsettled, "the finest tried")
    if not system.training:
        raise FreerunError(
            "No step could be checked, since the model diverges on a test signal. "
            "Give a typical record as data=, or set substeps=."
        )
    warn("The step could not be checked on a test signal, so it is a quarter of the fit's. Give data= to check it.")
    substeps = _MARGIN * math.ceil(request.dt / (setup.step or system.dt or request.dt) * (1 - 1e-6))
    return made(min(substeps, MOST_SUBSTEPS), [], setup, "from the fit, and not checked")


def _holds(system: System, hold: str | Mapping[str, str] | None) -> tuple[str, ...]:
    given = hold if isinstance(hold, Mapping) else dict.fromkeys(system.graph.inputs if hold is not None else (), hold)
    for name, kind in given.items():
        if name not in system.graph.inputs:
            raise unknown_name("input", name, system.graph.inputs)
        if kind not in HOLDS:
            raise unknown_name("hold", kind, HOLDS)
    return tuple(str(given.get(name, own)) for name, own in zip(system.graph.inputs, system.setup.holds, strict=True))


def _experiment(system: System, inputs: Array, dt: float) -> Experiment:
    """`inputs` has a row for each."""
    if not system.graph.inputs:
        return system.experiment(Data(None, np.zeros(inputs.shape[1]), dt=dt), False)
    return system.experiment(Data(dict(zip(system.graph.inputs, inputs, strict=True)), dt=dt), False)


def _retimed(system: System, record: Data, dt: float) -> Experiment:
    """A record's inputs as the C code would meet them: evenly spaced, from time zero and with no hold of their own."""
    inputs = Experiment.of(record, system.inputs, None).inputs
    return _experiment(system, np.reshape(inputs, (-1, len(record))), dt)


def _probes(system: System, setup: Setup, dt: float) -> Iterator[Experiment]:
    """Random steps, first about zero and then above it. A short one comes last, for unstable or chaotic motion."""
    random, count = np.random.default_rng(0), len(system.graph.inputs)
    changes = np.cumsum(random.random((count, _PROBE_SAMPLES)) < np.geomspace(1, 0.02, _PROBE_SAMPLES), axis=1)
    levels = np.take_along_axis(random.uniform(-1, 1, (count, _PROBE_SAMPLES + 1)), changes.astype(int), axis=1)
    shapes = [levels, 1 + levels / 2, 1 + levels[:, :32] / 2]
    for shape in shapes if count else shapes[1:]:
        yield _experiment(system, _size(system, setup, shape, dt) * shape, dt)


def _size(system: System, setup: Setup, shape: Array, dt: float) -> float:
    """What makes the outputs vary about as much as they did in training."""
    size = 1.0
    if not system.training or not system.graph.inputs:
        return size

    def run(size: float) -> Array:
        return system.simulator.run(_experiment(system, size * shape, dt), setup, system.values).outputs

    best, least, unforced = size, math.inf, np.nan_to_num(run(0.0))
    for _ in range(8):
        with np.errstate(all="ignore"):
            ratio = float(np.sqrt(np.max((run(size) - unforced).var(axis=0) / np.square(system.training.spreads))))
        gap = abs(math.log(ratio)) if ratio > 0 else math.inf
        best, least = (size, gap) if gap < least else (best, least)
        # Within about a third is near enough to choose a step by.
        if gap < 0.3:
            break
        size *= min(max(1 / ratio, 1e-3), 1e3) if ratio > 0 else 30 if ratio == 0 else 0.03
    return best

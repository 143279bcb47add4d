"""How an exported differential equation is stepped: the choice of a fixed step, and its inputs between samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.arrays import Array
from .._base.errors import FreerunError, unknown_name, warn, whole_number
from .._data import HOLDS, Data, Records, as_records
from .._data.experiment import Experiment
from .._engine.graph import MOST_SUBSTEPS
from .._engine.simulator import Setup
from .._engine.stepping import Checked, checked_to_simulate
from .._engine.system import System
from ._c_text import Scope, number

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

    def finer(checked: Checked, runs: list[Experiment], basis: str) -> Stepping:
        # `simulate` gives the run from one halving past the coarsest step that passed.
        substeps = simulator.substeps(runs[0], checked.setup) * (1 if checked.unsettled else 2)
        return made(min(substeps, MOST_SUBSTEPS), runs, checked.setup, basis)

    given = [] if request.data is None else [_retimed(system, each, request.dt) for each in as_records(request.data)]
    probes = _probes(system, request.dt)
    if fixed:
        return made(fixed, given or [next(probes)], setup, "as stated, and not checked")
    if given:
        checked = checked_to_simulate(simulator, given, setup, values)
        if checked.diverged_at is not None:
            raise FreerunError(f"The model diverges at sample {checked.diverged_at} of data, so no step suits it.")
        if checked.unsettled:
            warn("The run on data still changes with a finer step, at the limit of refinement. It may be chaotic.")
        return finer(checked, given, "the finest tried" if checked.unsettled else "checked on the given records")
    unsettled = None
    for probe in probes:
        checked = checked_to_simulate(simulator, [probe], setup, values)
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


def _probes(system: System, dt: float) -> Iterator[Experiment]:
    """Random steps across the training range, or about zero, and then in its upper part.

    A short one comes last, for unstable or chaotic motion.
    """
    random, names = np.random.default_rng(0), system.graph.inputs
    changes = np.cumsum(random.random((len(names), _PROBE_SAMPLES)) < np.geomspace(1, 0.02, _PROBE_SAMPLES), axis=1)
    shares = np.take_along_axis(random.random((len(names), _PROBE_SAMPLES + 1)), changes.astype(int), axis=1)
    lows, highs = np.reshape([system.ranges.get(name, (-1.0, 1.0)) for name in names], (-1, 2, 1)).transpose(1, 0, 2)
    for shape in (shares, 0.75 + shares / 2, 0.75 + shares[:, :32] / 2):
        yield _experiment(system, lows + shape * (highs - lows), dt)


# The smooth hold reads this many samples to each side of an interval's own two.
_REACH = 7
# Each sample of a delay is eight bytes of the state.
_LONGEST_DELAY = 1_000_000

# These follow `hold.rs` and `delay.rs`, for even samples that never end.
_SAMPLE = """
/* An input, `offset` samples after the one that this interval starts at. */
static double @sample(const @state *s, int input, double offset)
{
    return s->u[input][(s->newest + $depth - $latency + (long)offset) % $depth];
}
"""

_HOLDS = {
    "mean": """
/* The mean of a stepped input over a substep, which a delay can put across two samples. */
static double @mean(const @state *s, int input, double from, double to)
{
    const double whole = floor(from), first = @sample(s, input, whole);
    if (to <= whole + 1.0) return first;
    return first + (to - whole - 1.0) / (to - from) * (@sample(s, input, whole + 1.0) - first);
}
""",
    "linear": """
static double @linear(const @state *s, int input, double at)
{
    const double whole = floor(at), first = @sample(s, input, whole);
    return at == whole ? first : first + (at - whole) * (@sample(s, input, whole + 1.0) - first);
}
""",
    "smooth": """
/* The polynomial through the 16 nearest samples, or fewer near the start, in barycentric form. */
static double @smooth(const @state *s, int input, double at)
{
    const double whole = floor(at), share = at - whole, place = s->k + whole;
    double top = 0.0, bottom = 0.0, binomial = 1.0;
    int before, count, tap;
    if (share < 1e-100 || place < 0.0) return @sample(s, input, whole);
    if (share == 1.0) return @sample(s, input, whole + 1.0);
    before = place < $reach ? (int)place : $reach;
    count = before + 2 + (before < 2 ? 4 - before : before);
    for (tap = 0; tap < count; tap++) {
        const double weight = binomial / (share - (tap - before));
        top += weight * @sample(s, input, whole + (tap - before));
        bottom += weight;
        binomial *= (tap + 1.0 - count) / (tap + 1.0);
    }
    return top / bottom;
}
""",
}


class Channel(NamedTuple):
    hold: str
    late: float
    """Its delay, in samples."""

    @property
    def function(self) -> str:
        return self.hold if self.hold != "zoh" else "mean" if self.late else "sample"

    @property
    def ahead(self) -> int:
        """How many samples after an interval's first it reads."""
        return {"zoh": 0, "linear": 1, "smooth": _REACH + 1}[self.hold] - math.floor(self.late)

    @property
    def behind(self) -> int:
        return math.ceil(self.late) + (_REACH if self.hold == "smooth" else 0)

    def call(self, scope: Scope, place: int) -> str:
        """Its value at the share `at` of the interval, in the substep between the shares `from` and `to`."""
        late = f" - {number(self.late)}" if self.late else ""
        when = {"sample": "0.0", "mean": f"from{late}, to{late}"}.get(self.function, f"at{late}")
        return f"{scope.prefix}_{self.function}(s, {place}, {when})"


def window(channels: Sequence[Channel]) -> tuple[int, int]:
    """The latency, and how many samples of each input are kept."""
    if (late := max((channel.late for channel in channels), default=0)) > _LONGEST_DELAY:
        raise FreerunError(f"A delay of {late:.3g} samples is over the limit of {_LONGEST_DELAY:,}. Give a longer dt.")
    latency = max([0, *(channel.ahead for channel in channels)])
    return latency, latency + 1 + max((channel.behind for channel in channels), default=0)


def hold_functions(scope: Scope, channels: Sequence[Channel]) -> str:
    latency, depth = window(channels)
    used = {channel.function for channel in channels}
    if not channels:
        return ""
    templates = [_SAMPLE, *(text for name, text in _HOLDS.items() if name in used)]
    return "".join(scope.fill(text, latency=latency, depth=depth, reach=_REACH) + "\n" for text in templates)

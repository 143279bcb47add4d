"""`Linear`, and the choice of its order and delays. Other families take their dead times from `likely_delays` too."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from ..._base.errors import FreerunError, whole_number
from ..._engine.system import TrainingSummary
from ..._estimation.training import Training
from ..._search.control import Control
from ..blackbox import LONGEST_LAG, Lag
from .equation import Equation
from .front import Front
from .methods import MOST_TERMS, Path
from .model import PolynomialModel
from .problem import EXACT, FAR_FROM_ZERO, Choice, Fit, Job, Problem
from .terms import MOST_CANDIDATES, Library, OwnTerms, Term, Vocabulary

_HIGHEST_ORDER = 100  # A guard against slips. A stated order may be far above any that would be chosen.
# Six modes are about the most that one difference equation holds accurately. Each order brings two coefficients, and
# each of those needs several samples.
_HIGHEST_CHOSEN_ORDER, _SAMPLES_PER_ORDER = 12, 12
# Lightly damped modes come in pairs, so an order or two can add nothing before the next adds much.
_PATIENCE = 4
_LONGEST_DELAY = 300  # Each lag up to the delay is a state that every run must shift.
_OUTPUT_LAGS = 8  # Enough for an autoregression to whiten most outputs.
# In noise variances. The best of n lags saves 2 log n by chance, and `_MARGIN` more in one record of about a hundred.
# Below `_CLEAR` the input matters, but a neighbouring lag of a smooth input may save as much.
_MARGIN, _CLEAR = 6, 200


@dataclass(frozen=True)
class LinearForm:
    order: int | None
    delay: int | list[int] | None


class Linear(PolynomialModel):
    """The linear baseline, which a nonlinear model has to beat to be worth having.

    A fit is by output error, which is the free run's. With `criterion="one_step"` or `polish=False` it is an ARX
    model by least squares. An offset is included where the data have one.

    Parameters
    ----------
    order
        How many past outputs it reads. Each input has up to one lag more. Left out, it is chosen, up to 12.
    delay
        The first lag of the inputs in samples, for all or as a list. Left out, it is chosen, up to 300.

    Examples
    --------
    >>> import numpy as np
    >>> import freerun as fr
    >>> u = np.random.default_rng(0).normal(size=200)
    >>> y = fr.NARX(terms={"y[k-1]": 0.8, "u[k-3]": 2.0}).simulate(fr.Data(u))
    >>> fitted = fr.Linear().fit(fr.Data(u, y))
    >>> fitted.order, fitted.delay, fitted.poles.real.round(6)
    (1, 3, array([0.8]))
    """

    _family = "linear"

    def __init__(self, order: int | None = None, *, delay: int | Sequence[int] | None = None) -> None:
        lag = partial(whole_number, what="delay", least=0, most=LONGEST_LAG - _HIGHEST_ORDER)
        order = None if order is None else whole_number(order, "order", 0, _HIGHEST_ORDER)
        delays = None if delay is None else [*map(lag, delay)] if isinstance(delay, list | tuple) else lag(delay)
        self._form = LinearForm(order, delays)

    @property
    def order(self) -> int:
        """The longest lag of an output."""
        return max((lag for signal, lag in self._equation.library.lags if signal < len(self.outputs)), default=0)

    @property
    def delay(self) -> Any:
        """The input's first lag in samples, or None if it has no term. For several inputs, a dict by name."""
        lags, inputs = self._equation.library.lags, enumerate(self.inputs, len(self.outputs))
        each = {name: min((lag for signal, lag in lags if signal == place), default=None) for place, name in inputs}
        return each[self.inputs[0]] if len(each) == 1 else each

    def _check_method(self, method: Any) -> None:
        if method is not None:
            raise FreerunError(f"A Linear model takes only None as its method, not {method!r}.")

    def _choose(self, method: None, polish: bool, job: Job) -> Choice:
        return _by_order_and_delay(self._form, job._replace(is_free=job.is_free and polish))

    def _stated(self) -> str:
        given = (f"{name}={value}" for name, value in asdict(self._form).items() if value is not None)
        return f"({', '.join(given)})"

    def _describe(self) -> dict[str, Any]:
        return {"form": asdict(self._form), "equation": self._known_equation and self._known_equation.describe()}

    @classmethod
    def _restore(cls, description: dict[str, Any], training: TrainingSummary | None) -> Self:
        model = object.__new__(cls)
        Linear.__init__(model, **description["form"])
        model._known_equation = Equation.restore(description["equation"], training, OwnTerms()) if training else None
        return model


class _Shape(NamedTuple):
    order: int
    windows: tuple[range, ...]
    """Each input's lags."""
    has_offset: bool


def _by_order_and_delay(form: LinearForm, job: Job) -> Choice:
    training, words = job.training, job.words(OwnTerms(), FAR_FROM_ZERO)
    outputs, inputs = len(training.outputs), len(training.inputs)
    stated = [form.delay] * inputs if isinstance(form.delay, int) else form.delay
    if stated is not None and len(stated) != inputs:
        raise FreerunError(f"delay has {len(stated)} entries, but the data has {inputs} input(s). Give one for each.")
    affordable = max(min(_HIGHEST_CHOSEN_ORDER, max(training.lengths) // _SAMPLES_PER_ORDER), 1)
    highest = affordable if form.order is None else form.order
    size = highest * outputs + (highest + 1) * sum(training.moves) + 1
    if form.order is not None and size > MOST_TERMS:
        found = f"Order {highest} takes {size:,} terms for each output"
        raise FreerunError(f"{found}, and the limit is {MOST_TERMS}. Lower order, or use fewer channels.")
    likely = likely_delays(training, job.threads, job.control) if stated is None else stated
    # An estimated delay may be a few samples short. Room for that costs a record at most 1 % of its rows.
    spare = min(max(training.lengths) // 100, 4) if stated is None else 0
    ends = [delay + highest + spare for delay in likely]

    lags = [Lag(output, lag) for output in range(outputs) for lag in range(1, highest + 1)]
    lags += [Lag(outputs + channel, lag) for channel, end in enumerate(ends) for lag in range(end + 1)]
    if (count := outputs * (len(lags) + 1)) > MOST_CANDIDATES:
        found = f"These channels and delays make {count:,} candidate terms"
        raise FreerunError(f"{found}, and the limit is {MOST_CANDIDATES:,}. Fit fewer outputs at a time.")
    library = Library(words, lags)
    numbers = {(o, factors): library.number(Term(o, factors)) for o in range(outputs) for factors in [(), *zip(lags)]}
    # The terms come in a set order, so none is picked from many.
    front = Front(library, job, [1] * len(numbers), least=0 if form.order is None else size * outputs)
    shapes: dict[tuple[int, ...], _Shape] = {}

    def is_allowed(shape: _Shape) -> bool:
        has_order = 0 <= shape.order <= highest if form.order is None else shape.order == highest
        has_delays = stated is None or [window.start for window in shape.windows] == stated
        pairs = zip(shape.windows, ends, strict=True)
        is_within = all(w and w.start >= 0 and w[-1] <= min(end, w.start + highest) for w, end in pairs)
        return has_order and has_delays and is_within and (shape.has_offset or not any(words.centres))

    def attempt(tried: list[_Shape]) -> None:
        fresh = {}
        for shape in filter(is_allowed, tried):
            used = [Lag(o, lag) for o in range(outputs) for lag in range(1, shape.order + 1)]
            for channel in compress(range(inputs), training.moves):
                used += [Lag(outputs + channel, lag) for lag in shape.windows[channel]]
            products = [(), *zip(used)] if shape.has_offset else [*zip(used)]
            fresh[tuple(sorted(numbers[o, factors] for o in range(outputs) for factors in products))] = shape
        shapes.update(fresh)
        front.try_whole(fresh, ())
        job.control.progress.show("Trying orders and delays", best=100 * front.best.cost)

    with job.stoppable():
        for order in range(1, highest + 1) if form.order is None else [highest]:
            # Without delays too, since the lag of a slow plant can pass for a dead time.
            firsts = [likely, [0] * inputs]
            attempt([_Shape(order, tuple(range(d, d + order + 1) for d in first), True) for first in firsts])
            best = shapes.get(tuple(front.best.fit.terms))
            if best and (order >= best.order + _PATIENCE or front.best.cost <= EXACT):
                break
        # A local search around the best two, as one change alone may be a step back.
        visited: set[_Shape | None] = {None}
        while True:
            leaders = [tuple(member.fit.terms) for member in sorted(front.members.values(), key=front.score)[:2]]
            fresh = [shapes[terms] for terms in leaders if shapes.get(terms) not in visited]
            if not fresh:
                break
            visited.update(fresh)
            attempt([neighbour for shape in fresh for neighbour in _neighbours(shape)])
    if form.order is not None and not front.best.size and not job.control.status:
        found = f"No stable model of order {form.order} was found for these {front.problem.samples} samples."
        advice = 'Lower the order or, if the plant itself is unstable, fit with criterion="one_step".'
        raise FreerunError(f"{found} {advice}")
    return front.choice("orders and delays", [front])


def _neighbours(shape: _Shape) -> Iterator[_Shape]:
    yield shape._replace(has_offset=not shape.has_offset)
    for change in (-1, 1):
        yield shape._replace(order=shape.order + change)
        windows = tuple(range(window.start, window.stop + change) for window in shape.windows)
        yield _Shape(shape.order + change, windows, shape.has_offset)
        for place, window in enumerate(shape.windows):
            for start, stop in ((change, 0), (0, change), (change, change)):
                moved = range(window.start + start, window.stop + stop)
                yield shape._replace(windows=(*shape.windows[:place], moved, *shape.windows[place + 1 :]))


def likely_delays(training: Training, threads: int | None, control: Control | None = None) -> list[int]:
    """For each input, the lag that adds most to an autoregression of the outputs; zero if none clearly does.

    With a `control`, it takes at most half of the time left, and gives the delays so far if it is stopped.
    """
    outputs, inputs = len(training.outputs), len(training.inputs)
    delays = [0] * inputs
    # A delay turns that much of each record into history.
    longest = min(max(training.lengths) // 8, _LONGEST_DELAY)
    if longest < 3 or not inputs:
        return delays
    deadline = time.monotonic() + (control.seconds_left / 2 if control else np.inf)
    words = Vocabulary(training.outputs, training.inputs, tuple(training.signals.mean(axis=0)), OwnTerms())
    past = [Lag(output, lag) for output in range(outputs) for lag in range(1, min(_OUTPUT_LAGS, longest) + 1)]
    each = [[Lag(outputs + channel, lag) for lag in range(longest + 1)] for channel in range(inputs)]
    library = Library(words, [*past, *(lag for lags in each for lag in lags)])
    known = [[library.number(Term(output)), *library.products(output, past, [1])] for output in range(outputs)]
    tried = [[library.products(output, lags, [1]) for lags in each] for output in range(outputs)]
    problem = Problem(library, training, True, threads)
    gains = [0.0] * inputs
    with Job(training, True, threads, control).stoppable() if control else nullcontext():
        for output, channel in np.ndindex(outputs, inputs):
            path = Path(problem.one_step, output, tried[output][channel], known[output])
            chosen, before = path.forward.add_best(_seconds_until(deadline)), path.costs[-1]
            gain = problem.samples // outputs * (1 - path.forward.cost / before) if before > 0 else 0
            if chosen is not None and gain > max(2 * np.log(longest) + _MARGIN, gains[channel]):
                gains[channel] = gain
                delays[channel] = library.term(chosen).factors[0].lag
        one_step = delays.copy()
        for channel in range(inputs):
            if gains[channel] < _CLEAR:
                delays[channel] = _as_first_order(problem, one_step, channel, longest, deadline)
    return delays


def _seconds_until(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds


def _as_first_order(problem: Problem, delays: list[int], channel: int, longest: int, deadline: float) -> int:
    """The delay of the best output-error model of first order. Noise hides it from a one-step fit to a slow output."""
    outputs = problem.outputs
    costs: dict[int, float] = {}

    def best_with(tried: Iterable[int]) -> int:
        fresh = [delay for delay in tried if 0 <= delay <= longest and delay not in costs]
        guesses = []
        for delay in fresh:
            lags = [Lag(outputs + other, delay if other == channel else own) for other, own in enumerate(delays)]
            terms = [Term(o, factors) for o in range(outputs) for factors in [(Lag(o, 1),), (), *zip(lags)]]
            # A time constant of ten samples, since only a slow output gets here.
            poles = [0.9 if term.factors == (Lag(term.output, 1),) else 0.0 for term in terms]
            guesses.append([Fit([*map(problem.library.number, terms)], poles, problem.no_starts)])
        # Rough fits are enough to rank the delays.
        refined = problem.refined(guesses, 15, 1e-3, _seconds_until(deadline))
        _seconds_until(deadline)
        costs.update(zip(fresh, (member.cost for member in refined), strict=True))
        return min(costs, key=costs.__getitem__)

    # A geometric grid, whose gaps of about half the delay are then bisected.
    best = best_with({delays[channel], 0, *np.geomspace(1, longest, 12).astype(int).tolist()})
    for step in (best // 4, best // 8, best // 16, 1, 1):
        best = best_with([best - step, best + step])
    # A model that leaves 30 % of the variance, or gains under 10 %, says more of its own faults than of the delay.
    return best if costs[best] < min(0.3, 0.9 * costs[delays[channel]]) else delays[channel]

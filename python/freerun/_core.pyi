"""The Rust extension. It is private, and trusts the Python package to have checked its arguments."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

from ._base.arrays import Array, Mask

__all__ = [
    "Equations",
    "Forward",
    "Halted",
    "Inference",
    "Library",
    "Paths",
    "Polynomial",
    "Problem",
    "Process",
    "Regression",
    "Run",
    "Search",
    "System",
    "__version__",
    "backends",
    "extremes",
    "integrators",
    "least_squares",
    "point_at",
    "set_time_left",
    "values_at",
]

__version__: str

_Range: TypeAlias = tuple[float, float, bool]
"""Low, high, and whether the scale is logarithmic."""
_Differentiation: TypeAlias = tuple[str, float]
"""One of "tangents", "forward" and "central", and the width of a difference."""

_Fit: TypeAlias = tuple[Sequence[int], Sequence[float], Sequence[float]]
"""Some of a library's terms, their coefficients, and the changes to the outputs before each record's first step."""

_Listed: TypeAlias = tuple[list[tuple[str, Any]], list[int]]
"""A listing as `Equations` takes one, and the node of each result."""

def backends() -> list[str]: ...
def integrators() -> list[str]: ...
def values_at(ranges: Sequence[_Range], points: Array) -> Array:
    """The values at rows of the unit box, end to end."""

def extremes(signals: Sequence[Array]) -> list[tuple[float, float]]:
    """The least and the greatest of each, which are infinite for one that is empty."""

def least_squares(
    function: Callable[[Array], Array],
    starts: Array,
    bounds: tuple[Sequence[float], Sequence[float]],
    iterations: int,
    tolerance: float,
) -> tuple[Array, float]:
    """The best end of Levenberg-Marquardt steps, and its cost. `function` maps rows of points to rows of residuals."""

def point_at(ranges: Sequence[_Range], values: Sequence[float]) -> list[float]: ...
def set_time_left(seconds: float) -> None:
    """After that long, the runs that this thread asks for raise `Halted`. Infinity lifts the limit."""

class Halted(Exception):
    """The search may not go on. The argument is its status."""

@final
class Equations:
    def __new__(
        cls,
        shape: tuple[int, int, int],
        listing: Sequence[tuple[str, Any]],
        updates: Sequence[int],
        outputs: Sequence[int],
        limits: Sequence[tuple[float, float]],
    ) -> Equations:
        """`shape` counts the parameters, states and inputs, which a "variable" node numbers in that order."""
    @property
    def switches(self) -> bool:
        """Whether a result can jump as a parameter or state moves."""
    @property
    def jumps(self) -> bool:
        """Whether it can jump at all."""
    def stepped(self, scheme: str) -> tuple[_Listed, list[float]]:
        """One step, and the shares of it at which it reads the inputs.

        It takes the parameters, the states, the step's length and the inputs at each of those times. It gives the
        next states, and then the outputs at its start.
        """
    def stiffness(self) -> _Listed:
        """One over the longest step that RK4 can take, from the equations' own arguments."""
    def values_at(self, point: Sequence[float]) -> list[float]:
        """The updates, and then the outputs."""
    def jacobian_at(self, point: Sequence[float]) -> list[list[float]]:
        """A row for each of those, with its derivative by each state and input."""

@final
class System:
    def __new__(
        cls,
        equations: Equations,
        scheme: str,
        huber: Sequence[float] | None,
        feedback: Any,
        backend: str,
        noise_lags: int | None,
        expansions: Sequence[tuple[str, Sequence[float], Array, Array]],
    ) -> System:
        """The expansions' values are the equations' last inputs, and their arguments its last outputs."""

    def simulate_each(self, course: Any, values: Array) -> Array:
        """The outputs of a run for each row of values, end to end."""

    def simulate(self, course: Any, values: Sequence[float]) -> tuple[Array, int | None, bool]:
        """The outputs, row after row, the sample at which the run diverged, and whether it was stiff."""

@final
class Problem:
    def __new__(
        cls,
        system: System,
        parts: Sequence[tuple[Any, Sequence[int | float]]],
        axes: Sequence[_Range | None],
        threads: int | None,
    ) -> Problem:
        """A part is a course, and for each parameter and state an axis (an int) or a value (a float)."""
    @property
    def dimensions(self) -> int: ...
    def costs(self, points: Array) -> Array: ...
    def jacobian(
        self, point: Sequence[float], differentiation: _Differentiation, samples: int
    ) -> tuple[Array, list[tuple[list[int], Array]]]:
        """J' J, and for each record its axes and its first rows of [J r], by sample and output. The arrays are flat."""
    def descend(
        self,
        starts: Array,
        differentiation: _Differentiation,
        iterations: int,
        tolerance: float,
        seconds: float | None = None,
        on_stop: Callable[[Array, Array, int], object] | None = None,
    ) -> tuple[Array, Array, int]:
        """Levenberg-Marquardt from each start: the ends row after row, their costs, and the evaluations taken.

        After `seconds` it returns where the starts have got to, though it always finds their own costs. If Ctrl-C
        or `Halted` ends it, `on_stop` is given the same before the exception is raised.
        """

@final
class Inference:
    def __new__(
        cls, problem: Problem, noises: Sequence[tuple[float, float, float, float | None]], lags: int
    ) -> Inference:
        """The problem's system has `noise_lags=lags`. A noise has the fields of the Rust structure."""
    def costs(self, points: Array) -> Array:
        """Minus the log likelihood, but for a constant."""
    def noise_fits(self, points: Array) -> Array:
        """For each point and output, each order's log probability and then a Cholesky factor."""
    def sample(
        self,
        prior: tuple[Sequence[tuple[float, float] | None], float],
        start: Sequence[tuple[float, Sequence[float], Sequence[float]]],
        particles: int,
        runs: int,
        seed: int,
    ) -> list[tuple[Array, list[float], float, float, int, int, float]]:
        """`start` has each Gaussian's weight, mean and flat covariance. A run gives a Rust `Sample`'s fields."""

@final
class Run:
    """Its arrays are flat."""

    @property
    def best_point(self) -> Array: ...
    @property
    def best_cost(self) -> float: ...
    @property
    def history(self) -> Array: ...
    @property
    def population(self) -> Array: ...
    @property
    def population_costs(self) -> Array: ...
    @property
    def evaluations(self) -> int: ...
    @property
    def failures(self) -> int: ...
    @property
    def status(self) -> str: ...

@final
class Search:
    def __new__(
        cls,
        method: str,
        population: int,
        bounds: tuple[Sequence[float], Sequence[float]],
        stopping: str,
        guesses: Array,
        seed: int,
        runs: int,
    ) -> Search:
        """`method` and `stopping` are the Rust structures, as JSON."""
    @staticmethod
    def from_bytes(stored: bytes) -> Search: ...
    def to_bytes(self) -> bytes: ...
    def split(self) -> list[Search]:
        """Moves each run into a search of its own."""
    def advance(self, objective: Problem | Callable[[Array], Array], seconds: float) -> bool:
        """Goes on for about that long, and says whether there is more to do."""
    @property
    def progress(self) -> tuple[float, float]:
        """The share done, and the best cost."""
    def runs(self) -> list[Run]: ...

@final
class Library:
    def __new__(
        cls,
        shape: tuple[int, int],
        lags: Sequence[tuple[int, int]],
        functions: Equations | None,
        terms: Sequence[tuple[int, Sequence[int]]],
    ) -> Library:
        """`shape` counts the outputs and inputs. A term is its output and factors: of `lags`, then of `functions`."""

@final
class Polynomial:
    """A row has the outputs, the inputs, each output's weight, and whether each is fed back as measured."""

    def __new__(
        cls, library: Library, terms: Sequence[int], coefficients: Sequence[float], backend: str
    ) -> Polynomial: ...
    def simulate(self, rows: Array) -> Array:
        """The outputs, row after row, from the longest lag on."""
    def predict(self, rows: Array, open_loop: Array, horizon: int) -> Array:
        """The same, but running each from `horizon` rows before it on `open_loop`, where nothing is fed back."""

@final
class Regression:
    def __new__(
        cls,
        library: Library,
        rows: Array,
        errors: Sequence[Array],
        lengths: Sequence[int],
        finds_starts: bool,
        backend: str,
        threads: int | None,
    ) -> Regression: ...
    def refine(
        self, guesses: Sequence[Sequence[_Fit]], iterations: int, tolerance: float, seconds: float = ...
    ) -> list[tuple[_Fit, float]]:
        """Each model, from the best of its guesses, with its sum of squared weighted errors.

        After `seconds`, each stays where it has got to. The other calls that take `seconds` raise TimeoutError.
        """
    def outputs(self, model: _Fit) -> Array:
        """One output after another."""
    def products(self, model: _Fit, extra: Sequence[int], cuts: Sequence[int]) -> list[Array]:
        """[J r]' [J r] of the rows between `cuts`, and then of the leads. J is by the terms, `extra` and the starts."""
    def rows(self, model: _Fit, samples: int) -> list[Array]:
        """Each record's first rows of [J r], flat."""
    def survey(
        self, model: _Fit, candidates: Sequence[int], most_rows: int, seconds: float
    ) -> tuple[Array, Array, Array]:
        """[J r]' [J r], each candidate's products with [J r], and its product with itself."""

@final
class Forward:
    def __new__(cls, regression: Regression, output: int, candidates: Sequence[int]) -> Forward: ...
    @property
    def cost(self) -> float: ...
    @property
    def residual(self) -> Array: ...
    def coefficients(self, count: int) -> list[float]:
        """By least squares on the first terms that were added."""
    def add(self, term: int) -> None: ...
    def add_best(self, seconds: float) -> int | None: ...

@final
class Paths:
    def __new__(cls, regression: Regression, output: int, terms: Sequence[int], seconds: float) -> Paths: ...
    def prefixes(
        self, paths: Sequence[Sequence[int]], cutoff: float, longer: int, seconds: float
    ) -> list[list[list[float]]]:
        """For each path, the coefficients of its shortest prefix that meets the cut-off, and of some longer ones."""

@final
class Process:
    """A row of signals has the outputs and then the inputs. Results are the outputs after the longest lag."""

    def __new__(
        cls,
        lags: Sequence[tuple[int, int]],
        linear: Sequence[Sequence[float]],
        parts: Sequence[tuple[int, str, Sequence[float], Array, Array]],
        row_size: int,
        backend: str,
    ) -> Process:
        """A part is an output, a profile, its length scales, the points and their weights."""
    def simulate(self, signals: Array, is_fed: Mask, noises: Sequence[Array], threads: int | None) -> Array:
        """One run after another, each with a sequence of noise added to its outputs. An empty one adds none."""
    def predict(self, signals: Array, is_fed: Mask, horizon: int) -> Array: ...

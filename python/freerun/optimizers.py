"""Population optimisers, each a small description to pass as `method=` to `fit` or `fr.minimize`.

They are for comparing methods and reproducing papers. With no `method`, the default search is usually
both faster and surer.

>>> import freerun as fr
>>> method = fr.optimizers.JADE(population=30, generations=100)
>>> fr.minimize(lambda x: (x[0] - 1) ** 2, [(-3, 3)], method=method, seed=0).x.round(6)
array([1.])
"""

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from ._base.errors import FreerunError, finite_number, unknown_name, whole_number

__all__ = ["CMAES", "DE", "JADE", "LSHADE", "PSO", "QPSO", "SADE", "KrillHerd", "Optimizer"]

_STRATEGIES = ("rand/1/bin", "best/1/bin", "current-to-best/1/bin", "best/2/bin", "rand/2/bin")


def _setting(default: Any, least: float, most: float) -> Any:
    return field(default=default, metadata={"range": (least, most)})


@dataclass(frozen=True)
class Optimizer:
    """What all the optimisers take.

    Parameters
    ----------
    population
        How many members there are. Left out, it follows the number of unknowns.
    generations
        How many follow the first, random one. Given, exactly that many are run. Left out, a run goes on until it
        converges, or reaches `max_evaluations` or the method's own limit.
    """

    population: int | None = None
    generations: int | None = None

    _kind: ClassVar[str]
    """The extension's name for it."""
    _least_population: ClassVar[int] = 4
    _most_population: ClassVar[int] = 100_000

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind:
            cls._kind = kind

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            if name == "population" and value is not None:
                value = whole_number(value, name, self._least_population, self._most_population)
            elif name == "generations" and value is not None:
                value = whole_number(value, name, 0, 10**12)
            elif isinstance(setting.default, bool):
                value = bool(value)
            elif setting.metadata:
                value = _checked(value, name, setting.default, *setting.metadata["range"])
            object.__setattr__(self, name, value)

    def _usual_population(self, dimensions: int) -> int:
        return max(32, 10 * dimensions)

    def _usual_limits(self, dimensions: int) -> dict[str, int]:
        return {"generations": max(1000, 300 * dimensions)}


def _checked(value: Any, name: str, default: Any, least: float, most: float) -> Any:
    if isinstance(default, tuple):
        pair = value if isinstance(value, tuple | list) else (value, value)
        if len(pair) != 2:
            raise FreerunError(f"{name} must be one number or a (first, last) pair, not {value!r}.")
        return tuple(_checked(end, name, 0.0, least, most) for end in pair)
    if isinstance(default, int):
        return whole_number(value, name, int(least), most)
    if not least <= finite_number(value, name) <= most:
        raise FreerunError(f"{name} must be from {least:g} to {most:g}, not {value!r}.")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class DE(Optimizer, kind="De"):
    """Differential evolution (Storn and Price 1997). A coordinate that strays is pinned to its bound.

    Parameters
    ----------
    strategy
        "rand/1/bin", "best/1/bin", "current-to-best/1/bin", "best/2/bin" or "rand/2/bin". Worden et al.'s spellings
        ("rand1", "current-to-best") mean the same.
    scale
        F, the weight of a difference.
    crossover
        CR, the chance that a coordinate comes from the mutant.
    """

    strategy: str = "rand/1/bin"
    scale: float = _setting(0.6, 0, 2)
    crossover: float = _setting(0.9, 0, 1)

    _least_population = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        spellings = {re.sub(r"/|bin|1", "", name): name for name in _STRATEGIES}
        if (bare := re.sub(r"/|bin|1", "", str(self.strategy).lower())) not in spellings:
            raise unknown_name("strategy", self.strategy, _STRATEGIES)
        object.__setattr__(self, "strategy", spellings[bare])


@dataclass(frozen=True, kw_only=True)
class JADE(Optimizer, kind="Jade"):
    """Differential evolution that learns its own two rates (Zhang and Sanderson 2009).

    Parameters
    ----------
    greediness
        p, the share of the population that trials head for.
    adaptation
        c, how fast the mean rates follow the successful ones.
    archive
        Whether beaten parents are kept as a source of differences.
    """

    greediness: float = _setting(0.05, 0, 1)
    adaptation: float = _setting(0.1, 0, 1)
    archive: bool = True


@dataclass(frozen=True, kw_only=True)
class SADE(Optimizer, kind="Sade"):
    """Differential evolution that also learns among four strategies, as in section 4.2 of Worden et al. 2018.

    Parameters
    ----------
    learning_period
        The generations over which each strategy's successes are counted.
    redraw_period
        The generations for which a member keeps its rates.
    adaptation_period
        The generations after which the mean rates become those of the successful trials.
    """

    learning_period: int = _setting(50, 1, 10**6)
    redraw_period: int = _setting(5, 1, 10**6)
    adaptation_period: int = _setting(25, 1, 10**4)

    _least_population = 6


@dataclass(frozen=True, kw_only=True)
class LSHADE(Optimizer, kind="Lshade"):
    """JADE with a memory of good rates, and a population that shrinks to four (Tanabe and Fukunaga 2014).

    As in the paper, it starts from 18 members and plans for 10,000 evaluations for each unknown.

    Parameters
    ----------
    greediness
        p, the share of the population that trials head for.
    memory
        H, how many pairs of rates are remembered.
    archive
        The size of the archive, in populations.
    """

    greediness: float = _setting(0.11, 0, 1)
    memory: int = _setting(6, 1, 10**4)
    archive: float = _setting(2.6, 0, 100)

    def _usual_population(self, dimensions: int) -> int:
        return 18 * dimensions

    def _usual_limits(self, dimensions: int) -> dict[str, int]:
        return {"evaluations": max(10_000 * dimensions, 100 * (self.population or 0))}


@dataclass(frozen=True, kw_only=True)
class PSO(Optimizer, kind="Pso"):
    """Particle swarm, with an inertia that falls along a sigmoid (Adriansyah and Amin 2006).

    Parameters
    ----------
    inertia
        At the start, and at the end.
    midpoint
        The share of the run at which the inertia is halfway between them.
    cognitive, social
        c1 and c2, the pulls towards a particle's own best and the swarm's.
    speed_limit
        The longest move in a generation, as a share of each range.
    """

    inertia: tuple[float, float] = _setting((0.9, 0.4), 0, 2)
    midpoint: float = _setting(0.25, 0, 1)
    cognitive: float = _setting(2.0, 0, 10)
    social: float = _setting(2.0, 0, 10)
    speed_limit: float = _setting(0.2, 0, 1)


@dataclass(frozen=True, kw_only=True)
class QPSO(Optimizer, kind="Qpso"):
    """Quantum-behaved particle swarm, in its mean-best form (Sun, Xu and Feng 2004).

    Parameters
    ----------
    contraction
        beta at the start and at the end, or one value for throughout.
    """

    contraction: tuple[float, float] = _setting((1.0, 0.5), 0, 2)


@dataclass(frozen=True, kw_only=True)
class KrillHerd(Optimizer, kind="KrillHerd"):
    """Krill herd (Gandomi and Alavi 2012). Each generation also evaluates the food's position.

    Parameters
    ----------
    induced_speed, foraging_speed, diffusion_speed
        N_max, V_f and D_max.
    time_scale
        C_t, which scales every move.
    inertia
        At the start, and at the end.
    crossover, mutation
        The genetic operators. Crossover alone is the paper's KH II.
    """

    induced_speed: float = _setting(0.01, 0, 1)
    foraging_speed: float = _setting(0.02, 0, 1)
    diffusion_speed: float = _setting(0.005, 0, 1)
    time_scale: float = _setting(0.5, 0, 2)
    inertia: tuple[float, float] = _setting((0.9, 0.1), 0, 1)
    crossover: bool = True
    mutation: bool = False

    # Every krill looks at every other.
    _most_population = 10_000


@dataclass(frozen=True, kw_only=True)
class CMAES(Optimizer, kind="Cmaes"):
    """Covariance matrix adaptation (Hansen and Ostermeier 2001), started from the best of a random population.

    Parameters
    ----------
    step
        The first standard deviation, as a share of each range.
    """

    step: float = _setting(0.3, 1e-12, 1)

    def _usual_population(self, dimensions: int) -> int:
        return 4 + int(3 * math.log(dimensions))

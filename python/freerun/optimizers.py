"""Population optimisers, each a small description to pass as `method=`."""

from dataclasses import dataclass

from ._errors import whole_number

__all__ = ["JADE"]


@dataclass(frozen=True)
class JADE:
    """Adaptive differential evolution with an archive (Zhang and Sanderson 2009)."""

    population: int | None = None
    generations: int | None = None
    greediness: float = 0.05
    adaptation: float = 0.1
    archive: bool = True

    def __post_init__(self) -> None:
        if self.population is not None:
            whole_number(self.population, "population", 4, 100_000)
        if self.generations is not None:
            whole_number(self.generations, "generations", 1)

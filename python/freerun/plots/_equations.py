"""A model's equations, for a notebook to typeset."""

from dataclasses import dataclass

from .._models.base import Model


@dataclass(frozen=True, repr=False)
class Equations:
    latex: str

    def __repr__(self) -> str:
        return self.latex

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex}\n$$"


def equations(model: Model, *, numeric: bool = False, digits: int | None = None) -> Equations:
    """Not a figure: a notebook typesets it, and elsewhere it prints as LaTeX. See `fr.export.to_latex`."""
    from ..export import to_latex

    return Equations(to_latex(model, numeric=numeric, digits=digits))

"""`to_c`: the file around a model's code."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from .. import _core
from .._base.errors import FreerunError
from .._data import Ports, Records
from .._models.base import Model
from .._models.blocks.model import BlockModel
from .._models.gp import GPNARX
from .._models.greybox import GreyBox
from .._models.narx.model import PolynomialModel
from .._models.whitebox.model import WhiteBox
from ._c_grey import grey_box
from ._c_lagged import lagged
from ._c_states import blocks, state_space
from ._c_stepping import Request
from ._c_text import Part, Scope, number, quoted
from ._checks import as_model, is_continuous, sample_time

_FILE = """
/* $family model, exported by freerun $version. It is C99, needs only math.h, and allocates nothing.
 *
 *     @state s;
 *     @init(&s);
 *     status = @step(&s, u, y);    once for each sample
 *
$ports
 *
$notes
 *
 * To call it from another file, define ^DECLARATIONS_ONLY there and include this one.
 * Do not compile it with -ffast-math, which removes the checks for divergence.
 */
#ifndef ^DECLARED
#define ^DECLARED

#define ^INPUTS $inputs
#define ^OUTPUTS $outputs
#define ^DT $dt
#define ^LATENCY $latency

/* What a step returns. */
#define ^OK 0
#define ^WAITING 1 /* The latency has not passed yet, and y is untouched. */
#define ^DIVERGED 2 /* An output or a state is not finite. Start again with init. */

$types
#ifdef __cplusplus
extern "C" {
#endif
void @init(@state *s);
int @step(@state *s, const double *u, double *y);
#ifdef __cplusplus
}
#endif
#endif

#ifndef ^DECLARATIONS_ONLY
#include <math.h>

$code#endif
"""


def to_c(
    model: Model,
    *,
    name: str = "model",
    dt: float | None = None,
    hold: str | Mapping[str, str] | None = None,
    substeps: int | None = None,
    data: Records | None = None,
) -> str:
    """One C99 file that gives the free run of `simulate(..., warmup=0)`, a sample at a time.

    It defines `<name>_state`, `<name>_init(state)` and `<name>_step(state, u, y)`, and allocates nothing.

    Args:
        model: A model of any family, with a value for everything.
        name: What the C names begin with.
        dt: The sample time. Left out, the training data's. Only a differential equation can take another.
        hold: For a differential equation, what the inputs do between samples, for all or by name. Left out, the
            model's. "linear" and "smooth" look ahead, so the outputs come `<NAME>_LATENCY` samples late.
        substeps: For a differential equation, the steps in each sample. Left out, the model's if it fixes them, and
            otherwise they are doubled until the run stops changing.
        data: Typical records to check that step on, in place of a test signal.

    >>> import freerun as fr
    >>> source = fr.export.to_c(fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0}), name="plant")
    >>> "int plant_step(plant_state *s, const double *u, double *y);" in source
    True
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise FreerunError(f"name must be a C name: a letter, then letters, digits or underscores. It is {name!r}.")
    family, whole, model = type(model).__name__, model, as_model(model)
    if (hold, substeps) != (None, None) and not is_continuous(model._white if isinstance(model, GreyBox) else model):
        raise FreerunError(f"hold and substeps are for differential equations, and this {family} has none.")
    scope, dt = Scope(name), sample_time(model, whole._dt if dt is None else dt)
    part = _part(scope, model, Request(dt, hold, substeps, data))
    timing = f"The sample time is {dt:g}." if dt else f"It has no sample time, so {name.upper()}_DT counts samples."
    latency = (
        f"Latency in samples: {part.latency}. The hold looks ahead, so the call that takes u at sample k gives y at "
        f"sample k - {part.latency}."
        if part.latency
        else "Latency in samples: 0. Each call gives y at the sample whose u it takes."
    )
    notes = (line for note in (timing, latency, *part.notes) for line in textwrap.wrap(note, 110))
    return scope.fill(
        _FILE,
        family=family,
        version=_core.__version__,
        ports="\n".join(_listed("u", model._input_ports) + _listed("y", model._output_ports)),
        notes="\n".join(f" * {line}" for line in notes),
        inputs=len(model.inputs),
        outputs=len(model.outputs),
        dt=number(dt or 1.0),
        latency=part.latency,
        types=part.types,
        code=part.code,
    )


def _part(scope: Scope, model: Model, request: Request, shown: Sequence[str] = ()) -> Part:
    if isinstance(model, GreyBox):
        return grey_box(scope, model, _part(scope.inner("white"), model._white, request, model._states))
    if isinstance(model, WhiteBox):
        return state_space(scope, model, request, shown)
    if isinstance(model, BlockModel):
        return blocks(scope, model, request)
    if isinstance(model, PolynomialModel | GPNARX):
        return lagged(scope, model)
    raise FreerunError(f"A {type(model).__name__} is not one of freerun's model families, so it has no C form.")


def _listed(array: str, ports: Ports) -> list[str]:
    pairs = enumerate(zip(ports.names, ports.aliases or ports.names, strict=True))
    return [
        f" *     {array}[{place}]  {quoted(name)}" + f", fitted to the column {quoted(alias)}" * (alias != name)
        for place, (name, alias) in pairs
    ]

"""`to_c`: the file around a model's code."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from .. import _core
from .._base.errors import FreerunError
from .._data import Ports, Records
from .._engine.system import System
from .._models.base import Model, system_of
from ._c_graph import graph_part
from ._c_stepping import Request
from ._c_text import Part, Scope, number, quoted
from ._checks import sample_time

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
_CASCADE_STATE = """
typedef struct {
    @upstream_state upstream;
    @downstream_state downstream;
    double u[$depth][$inputs_size]; /* The inputs, kept until the upstream part has reached their sample. */
    int is_left_out[$parts_size]; /* Set for a part that diverged. The run goes on without it. */
} @state;
"""
_CASCADE = """
${link}void @init(@state *s)
{
    unsigned char *byte = (unsigned char *)s;
    while (byte < (unsigned char *)(s + 1)) *byte++ = 0;
    @upstream_init(&s->upstream);
    @downstream_init(&s->downstream);
}

${link}int @step(@state *s, const double *u, double *y)
{
    /* The inputs, and then what the upstream part gives. */
    double known[$known], found[$outputs + $parts] = {0.0};
    const int status = @upstream_step(&s->upstream, u, known + $inputs);
    int i, lag, own_status;
    for (i = 0; i < $inputs; i++) {
        for (lag = $depth - 1; lag > 0; lag--) s->u[lag][i] = s->u[lag - 1][i];
        s->u[0][i] = u[i];
        known[i] = s->u[$depth - 1][i];
    }
    if (status == ^WAITING) return status;
    own_status = @downstream_step(&s->downstream, known, found);
    for (i = 0; i < $outputs; i++) y[i] = found[i];
    for (i = 0; i < $parts; i++) s->is_left_out[i] = found[$outputs + i] != 0.0;
    return status == ^OK ? own_status : status;
}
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

    Parameters
    ----------
    model
        A model of any family, with a value for everything.
    name
        What the C names begin with.
    dt
        The sample time. Left out, the training data's. Only a differential equation can take another.
    hold
        For a differential equation, what the inputs do between samples, for all or by name. Left out, the model's.
        "linear" and "smooth" look ahead, so the outputs come `<NAME>_LATENCY` samples late.
    substeps
        For a differential equation, the steps in each sample. Left out, the model's if it fixes them, and otherwise
        they are doubled until the run stops changing.
    data
        Typical records to check that step on, in place of a test signal.

    Examples
    --------
    >>> import freerun as fr
    >>> source = fr.export.to_c(fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0}), name="plant")
    >>> "int plant_step(plant_state *s, const double *u, double *y);" in source
    True
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise FreerunError(f"name must be a C name: a letter, then letters, digits or underscores. It is {name!r}.")
    family, system = type(model).__name__, system_of(model)
    if (hold, substeps) != (None, None) and (system.upstream or system).graph.is_discrete:
        raise FreerunError(f"hold and substeps are for differential equations, and this {family} has none.")
    scope, dt = Scope(name), sample_time(system, dt)
    part = _part(scope, system, Request(dt, hold, substeps, data))
    timing = f"The sample time is {dt:g}." if dt else f"It has no sample time, so {name.upper()}_DT counts samples."
    latency = "Latency in samples: 0. Each call gives y at the sample whose u it takes."
    if part.latency:
        latency = (
            f"Latency in samples: {part.latency}. The hold looks ahead, so the call that takes u at sample k gives y "
            f"at sample k - {part.latency}."
        )
    notes = (line for note in (timing, latency, *part.notes) for line in textwrap.wrap(note, 110))
    return scope.fill(
        _FILE,
        family=family,
        version=_core.__version__,
        ports="\n".join(_listed("u", system.inputs) + _listed("y", system.outputs)),
        notes="\n".join(f" * {line}" for line in notes),
        inputs=len(model.inputs),
        outputs=len(model.outputs),
        dt=number(dt or 1.0),
        latency=part.latency,
        types=part.types,
        code=part.code,
    )


def _part(scope: Scope, system: System, request: Request, shown: Sequence[str] = ()) -> Part:
    """`shown` are states or hidden signals to give after the outputs."""
    if not system.upstream:
        return graph_part(scope, system, request, shown)
    first = _part(scope.inner("upstream"), system.upstream, request, system.features)
    second = graph_part(scope.inner("downstream"), system, request, (*shown, *system.left_out))
    inputs, parts = len(system.inputs.names), len(system.left_out)
    sizes = {"inputs": inputs, "outputs": len(system.graph.outputs) + len(shown), "parts": parts}
    sizes |= {"depth": first.latency + 1, "known": len(system.graph.inputs)}
    state = scope.fill(_CASCADE_STATE, inputs_size=max(inputs, 1), parts_size=max(parts, 1), **sizes)
    types, code = [first.types, second.types, state], [first.code, second.code, scope.fill(_CASCADE, **sizes)]
    return Part("\n".join(types), "\n".join(code), first.latency, tuple(dict.fromkeys(first.notes + second.notes)))


def _listed(array: str, ports: Ports) -> list[str]:
    lines = []
    for place, (name, alias) in enumerate(zip(ports.names, ports.aliases or ports.names, strict=True)):
        origin = f", fitted to the column {quoted(alias)}" if alias != name else ""
        lines.append(f" *     {array}[{place}]  {quoted(name)}{origin}")
    return lines

"""The fastest peer's simulator: RK4 in numba, with the candidates as the vectorised inner loop.

The source is written out from a model's traced equations, as an expert would write it by hand: every state
and parameter in an array of its own, the stages unrolled, and fast-math on.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

import freerun as fr

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "**", "less": "<", "less_equal": "<="}
_FORMS = {"neg": "-{}", "select": "{1} if {0} else {2}", "abs": "abs({})", "min": "min({}, {})", "max": "max({}, {})"}


def _function(model: fr.ODE, name: str, results: list[int]) -> str:
    graph = model._graph
    leaves = {"param": "p", "state": "x", "input": "u"}
    groups = {"param": list(graph.params), "state": list(graph.states), "input": list(graph.inputs)}
    arguments = [f"{leaves[kind]}{index}" for kind, names in groups.items() for index in range(len(names))]
    lines = [f"@inlined\ndef {name}({', '.join(arguments)}):"]
    for place, (kind, detail) in enumerate(graph.nodes):
        if kind == "number":
            value = repr(int(detail)) if detail in (2, 3) else repr(detail)
        elif kind in leaves:
            value = f"{leaves[kind]}{groups[kind].index(detail)}"
        else:
            terms = [
                f"n{argument}" if graph.nodes[argument][0] != "number" else f"({graph.nodes[argument][1]:.17g})"
                for argument in detail
            ]
            form = f"{{}} {_INFIX[kind]} {{}}" if kind in _INFIX else _FORMS.get(kind, f"np.{kind}({{}})")
            value = form.format(*terms)
        lines.append(f"    n{place} = {value}")
    return "\n".join([*lines, f"    return ({''.join(f'n{place}, ' for place in results)})"])


def kernels(model: fr.ODE, substeps: int = 1) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`cost(candidates, inputs, y, h)` and `simulate(values, inputs, h)`, with columns as in `model.free`.

    `inputs` comes from `stage_inputs`, `y` has a column for each output, and `h` is the sample time.
    """
    graph = model._graph
    states, outputs = range(len(graph.states)), range(len(graph.outputs))

    def listed(form: str, indices: range = states) -> str:
        return "".join(form.format(j=j) + ", " for j in indices)

    def limited(form: str) -> str:
        ends = [graph.limits.get(name, (-math.inf, math.inf)) for name in graph.states]
        return "".join(
            (f"min(max({form}, {low}), {high})" if low > -math.inf or high < math.inf else form).format(j=j) + ", "
            for j, (low, high) in enumerate(ends)
        )

    def unpacked(free: str, fixed: str) -> str:
        names = [f"p{j}" for j in range(len(graph.params))] + [f"x{j}" for j in states]
        sources = [
            free.format(model.free.index(k)) if k in model.free else fixed.format(v) for k, v in graph.values.items()
        ]
        return "; ".join(f"{name} = {source}" for name, source in zip(names, sources, strict=True))

    p, x = listed("p{j}", range(len(graph.params))), listed("x{j}")
    lane_p, lane_x = p.replace(",", "[i],"), x.replace(",", "[i],")
    start, middle, end = (listed(f"{stage}{{j}}", range(len(graph.inputs))) for stage in ("start", "middle", "end"))
    read = (
        "; ".join(
            f"{name}{j} = inputs[row, {stage}, {j}]"
            for j in range(len(graph.inputs))
            for stage, name in enumerate(("start", "middle", "end"))
        )
        or "pass"
    )
    source = f"""
{_function(model, "rates", list(graph.updates))}
{_function(model, "observe", [place for _, place in graph.outputs])}
@inlined
def step({p}{x}{start}{middle}{end}h):
    a = rates({p}{x}{start})
    b = rates({p}{limited("x{j} + 0.5 * h * a[{j}]")}{middle})
    c = rates({p}{limited("x{j} + 0.5 * h * b[{j}]")}{middle})
    d = rates({p}{limited("x{j} + h * c[{j}]")}{end})
    return ({limited("x{j} + h / 6 * (a[{j}] + 2 * (b[{j}] + c[{j}]) + d[{j}])")})

@compiled
def cost(candidates, inputs, y, h):
    n, h = len(candidates), h / {substeps}
    {unpacked("candidates[:, {}].copy()", "np.full(n, {})")}
    {listed("scale{j}", outputs)} = ({listed("100 / y.size / y[:, {j}].var()", outputs)})
    total = np.zeros(n)
    for row in range(len(y) * {substeps}):
        {read}
        {listed("y{j}", outputs)} = ({listed(f"y[row // {substeps}, {{j}}]", outputs)})
        {listed("w{j}", outputs)} = ({listed(f"scale{{j}} * (row % {substeps} == 0)", outputs)})
        for i in range(n):
            seen = observe({lane_p}{lane_x}{start})
            total[i] += {" + ".join(f"w{j} * (seen[{j}] - y{j}) ** 2" for j in outputs)}
            {lane_x} = step({lane_p}{lane_x}{start}{middle}{end}h)
    return total

@compiled
def simulate(values, inputs, h):
    {unpacked("values[{}]", "{}")}
    outputs, h = np.empty(len(inputs)), h / {substeps}
    for row in range(len(inputs)):
        {read}
        outputs[row] = observe({p}{x}{start})[0]
        {x} = step({p}{x}{start}{middle}{end}h)
    return outputs[::{substeps}]
"""
    options = {"fastmath": True, "error_model": "numpy"}
    scope = {
        "np": np,
        "inf": math.inf,
        "compiled": numba.njit(**options),
        "inlined": numba.njit(**options, inline="always"),
    }
    exec(source, scope)
    return scope["cost"], scope["simulate"]


def stage_inputs(data: fr.Data, hold: str, substeps: int = 1) -> np.ndarray:
    """The inputs at the start, middle and end of each step, of shape (steps, 3, inputs)."""
    from scipy.interpolate import make_interp_spline

    if data.u is None:
        return np.empty((len(data) * substeps, 3, 0))
    u = data.u.reshape(len(data), -1)
    times = np.minimum((np.arange(len(data) * substeps)[:, None] + [0, 0.5, 1]) / substeps, len(data) - 1)
    if hold == "zoh":
        return np.repeat(u[times[:, :1].astype(int)], 3, axis=1)
    return make_interp_spline(np.arange(len(data)), u, k=1 if hold == "linear" else 7)(times)

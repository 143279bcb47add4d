"""White boxes and block models as C, around the step graph that the simulator itself runs."""

from collections.abc import Sequence

from .._engine.simulator import Simulator
from .._models.blocks.model import BlockModel
from .._models.whitebox.model import WhiteBox
from . import _c_holds as holds
from ._c_stepping import Request, Stepping, stepping
from ._c_text import Part, Scope, elements, number, quoted, statements
from ._graphs import observer

_MOST_STIFF_STATES = 100
_SCHEMES = {"automatic": "RK4, looking ahead for switches", "rosenbrock": "the stiff method RODAS3"}

_STATE = """
typedef struct {
    double x[$size]; /* The states, in the order that @init sets them. */
    double k; /* The sample that they are at. */
$more} @state;
"""
_HISTORY = """
    double u[$inputs][$depth]; /* A ring of each input's latest samples. */
    long newest;
    int calls; /* Counted only until the latency has passed. */
"""
_INIT = """
${link}void @init(@state *s)
{
    unsigned char *byte = (unsigned char *)s;
    while (byte < (unsigned char *)(s + 1)) *byte++ = 0;
$states}
"""
_GRAPH = """
/* $comment */
static void @$label(double *x, const double *row, double *y)
{
$body
    (void)x, (void)row, (void)y$table;
}
"""
_RESULT = """
    s->k += 1.0;
    for (i = 0; i < $outputs; i++) is_finite = is_finite && isfinite(y[i]);
    return is_finite ? ^OK : ^DIVERGED;
}
"""
_DISCRETE_STEP = """
${link}int @step(@state *s, const double *u, double *y)
{
    const double row[] = {$row};
    int i, is_finite = 1;
    (void)u;
    for (i = 0; i < $size; i++) is_finite = is_finite && isfinite(s->x[i]);
    @advance(s->x, row, y);
"""
_ODE_STEP = """
${link}int @step(@state *s, const double *u, double *y)
{
    static const double stages[] = {$stages};
    const long count = $count;
    double from = 0.0, row[$width], unused[$outputs];
    int i, is_finite = 1;
    long substep;
$remember
    for (i = 0; i < $size; i++) is_finite = is_finite && isfinite(s->x[i]);
    for (substep = 0; substep < count; substep++) {
        double to = (double)(substep + 1) / (double)count;$grade
        row[0] = ^DT * (to - from);
        for (i = 0; i < $times; i++) {
            const double at = from * (1.0 - stages[i]) + to * stages[i];
$reads            (void)at;
        }
$advance
        from = to;
    }
"""
_REMEMBER = """
    s->newest = (s->newest + 1) % $depth;
    for (i = 0; i < $inputs; i++) {
        /* Before the first sample, an input is taken to have had that value. */
        if (!s->calls) for (substep = 0; substep < $depth; substep++) s->u[i][substep] = u[i];
        s->u[i][s->newest] = u[i];
    }
    if (s->calls <= $latency && s->calls++ < $latency) return ^WAITING;"""
_GRADE = """
        /* The first interval begins with very short steps, since a transient is fastest at its start. */
        if (s->k == 0.0) to = pow(to, 5.0);"""
_ADVANCE = "        @advance(s->x, row, substep ? unused : y);"
_ADVANCE_OR_RESCUE = """
        @stiffness(s->x, row, unused);
        (unused[0] * row[0] > 1.0 ? @stiff : @advance)(s->x, row, substep ? unused : y);"""

_DELAYED_STATE = """
typedef struct {
    @chain_state chain;
    double waiting[$delay]; /* A ring of the inputs that have yet to arrive. */
    int oldest, is_full;
} @state;
"""
_DELAYED = """
${link}void @init(@state *s)
{
    unsigned char *byte = (unsigned char *)s;
    while (byte < (unsigned char *)(s + 1)) *byte++ = 0;
    @chain_init(&s->chain);
}

${link}int @step(@state *s, const double *u, double *y)
{
    const double late = s->waiting[s->oldest];
    const int has_arrived = s->is_full;
    s->waiting[s->oldest] = u[0];
    if (++s->oldest == $delay) s->oldest = 0, s->is_full = 1;
    if (has_arrived) return @chain_step(&s->chain, &late, y);
    y[0] = $before; /* As the training record began. */
    return ^OK;
}
"""


def state_space(scope: Scope, model: WhiteBox, request: Request, shown: Sequence[str] = ()) -> Part:
    """`shown` are states or hidden signals to give after the outputs."""
    model._require(values := model._values[0])
    simulator = observer(model, shown) if shown else model._simulator
    graph, size = simulator.graph, max(len(simulator.graph.states), 1)
    params = [name for name in simulator.variables if name in graph.params]
    table = "".join(f"    {number(values[name])}, /* {quoted(name)} */\n" for name in params)
    code = [scope.fill("static const double @params[] = {\n$table};\n", table=table)] * bool(params)
    more = (
        "    double start; /* The time of the first sample. It is zero, unless set after init. */\n"
        * simulator._uses_time
    )
    if graph.is_discrete:
        clock = [f"s->start + s->k * {number(request.dt or 1.0)}"] * simulator._uses_time
        code.append(_graph(scope, simulator, "advance", "discrete"))
        row = ", ".join(["1.0", *elements("u", len(graph.inputs)), *clock])
        step, latency, notes = scope.fill(_DISCRETE_STEP, row=row, size=size), 0, list[str]()
    else:
        plan = stepping(model, request)
        assert request.dt
        lates = (values[graph.delays[name]] / request.dt if name in graph.delays else 0.0 for name in graph.inputs)
        channels = [holds.Channel(hold, round(late, 12)) for hold, late in zip(plan.holds, lates, strict=True)]
        latency, depth = holds.window(channels)
        more += scope.fill(_HISTORY, inputs=len(channels), depth=depth) * bool(channels)
        step, notes = _ode_step(scope, simulator, plan, channels)
    states = "".join(f"    s->x[{i}] = {number(values[n])}; /* {quoted(n)} */\n" for i, n in enumerate(graph.states))
    code += [scope.fill(_INIT, states=states), step + scope.fill(_RESULT, outputs=len(graph.outputs))]
    return Part(scope.fill(_STATE, size=size, more=more), "\n".join(code), latency, tuple(notes))


def _graph(scope: Scope, simulator: Simulator, label: str, scheme: str | None) -> str:
    """A function for one step of a scheme or, with none, for the stiffness."""
    graph, equations = simulator.graph, simulator._equations
    params, states = len(simulator.variables) - len(graph.states), elements("x", len(graph.states))
    variables, channels = elements(f"{scope.prefix}_params", params) + states, len(graph.inputs) + simulator._uses_time
    if scheme:
        listed, times = equations.stepped(scheme)
        row, targets = elements("row", 1 + len(times) * channels), states + elements("y", len(graph.outputs))
        body = statements(listed, variables + row, targets)
        comment = "One step, and the outputs at its start. The row has its length, then the inputs at each stage."
    else:
        body = statements(equations.stiffness(), variables + elements("row", 1 + channels)[1:], ["y[0]"])
        comment = "One over the longest step at which RK4 is stable here."
    table = f", (void){scope.prefix}_params" * bool(params)
    return scope.fill(_GRAPH, label=label, comment=comment, body=body, table=table)


def _ode_step(
    scope: Scope, simulator: Simulator, plan: Stepping, channels: list[holds.Channel]
) -> tuple[str, list[str]]:
    graph, (latency, depth) = simulator.graph, holds.window(channels)
    times = simulator._equations.stepped(plan.scheme)[1]
    code = [_graph(scope, simulator, "advance", plan.scheme)]
    method = _SCHEMES.get(plan.scheme, plan.scheme)
    # A model whose decay rates move can turn stiff on an input that the step was not checked on.
    params = len(simulator.variables) - len(graph.states)
    moves = any(kind == "variable" and index >= params for kind, index in simulator._equations.stiffness()[0])
    if may_turn_stiff := moves and plan.scheme == "automatic" and len(graph.states) <= _MOST_STIFF_STATES:
        code += [_graph(scope, simulator, "stiff", "rosenbrock"), _graph(scope, simulator, "stiffness", None)]
        method += f", or {_SCHEMES['rosenbrock']} for a step where that is unstable"

    reads = [channel.call(scope, place) for place, channel in enumerate(channels)]
    # Just inside each end, so that a switch set for a sample's time falls between two steps.
    reads += [scope.fill("s->start + s->k * ^DT + fmin(fmax(at, 1e-9), 1.0 - 1e-9) * ^DT")] * simulator._uses_time
    is_graded, width = plan.scheme in _SCHEMES, len(reads)
    step = scope.fill(
        _ODE_STEP,
        stages=", ".join(map(number, times)),
        count=f"s->k == 0.0 ? {8 + 5 * plan.substeps} : " * is_graded + str(plan.substeps),
        width=1 + len(times) * width,
        outputs=len(graph.outputs),
        remember=scope.fill(_REMEMBER, inputs=len(channels), depth=depth, latency=latency)
        if width > simulator._uses_time
        else "    (void)u;",
        size=max(len(graph.states), 1),
        grade=_GRADE * is_graded,
        times=len(times),
        reads="".join(f"            row[{1 + place} + i * {width}] = {read};\n" for place, read in enumerate(reads)),
        advance=scope.fill(_ADVANCE_OR_RESCUE if may_turn_stiff else _ADVANCE),
    )
    notes = [f"Integration: {method}. Steps in each sample: {plan.substeps} ({plan.basis})."]
    notes += [
        f"u[{place}] has the hold {channel.hold}"
        + f", and arrives {channel.late:g} samples late" * bool(channel.late)
        + "."
        for place, channel in enumerate(channels)
    ]
    return "\n".join([*code, holds.functions(scope, channels) + step]), notes


def blocks(scope: Scope, model: BlockModel, request: Request) -> Part:
    fitted, notes = model._fitted, ("The process noise is off, as in simulate.",) * bool(model.noise)
    chain = state_space(scope.inner("chain") if model.delay else scope, fitted.equations, request)
    if not model.delay:
        return Part(chain.types, chain.code, notes=notes)
    return Part(
        chain.types + "\n" + scope.fill(_DELAYED_STATE, delay=model.delay),
        chain.code + "\n" + scope.fill(_DELAYED, delay=model.delay, before=number(fitted.start.before)),
        notes=notes,
    )

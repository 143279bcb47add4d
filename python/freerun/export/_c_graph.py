"""One system's graph as C, around the step that the simulator itself runs."""

from collections.abc import Sequence

import numpy as np

from .._engine.graph import Call
from .._engine.simulator import Simulator
from .._engine.steady_state import RUN_INS
from .._engine.system import System
from ._c_stepping import Channel, Request, Stepping, hold_functions, stepping, window
from ._c_text import Part, Scope, elements, number, numbers, quoted, statements

# The stiff step's code grows with the cube of this.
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
    double row[$width] = {1.0}, found[$found];
    int i, is_finite = 1;
$remember
$reads$start    for (i = 0; i < $size; i++) is_finite = is_finite && isfinite(s->x[i]);
    @$advance(s->x, row, found);
    for (i = 0; i < $outputs; i++) y[i] = found[i];
"""
_BEFORE_FIRST = """
    if (s->k < $first) {
        /* The input has yet to arrive, so the outputs are as the training record began. */
        static const double before[$outputs] = {$before};
        for (i = 0; i < $outputs; i++) y[i] = before[i];
        s->k += 1.0;
        return ^OK;
    }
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
        if (!s->calls) for (long lag = 0; lag < $depth; lag++) s->u[i][lag] = u[i];
        s->u[i][s->newest] = u[i];
    }
    if (s->calls <= $latency && s->calls++ < $latency) return ^WAITING;"""
_UNUSED = "    (void)u;"
_GRADE = """
        /* The first interval begins with very short steps, since a transient is fastest at its start. */
        if (s->k == 0.0) to = pow(to, 5.0);"""
_ADVANCE = "        @advance(s->x, row, substep ? unused : y);"
_ADVANCE_OR_RESCUE = """
        @stiffness(s->x, row, unused);
        (unused[0] * row[0] > 1.0 ? @stiff : @advance)(s->x, row, substep ? unused : y);"""

_CLOCK = "    double start; /* The time of the first sample. It is zero, unless set after init. */\n"


def graph_part(scope: Scope, system: System, request: Request, shown: Sequence[str]) -> Part:
    """`shown` are states or hidden signals to give after the outputs."""
    system.require(system.values)
    graph, values, code = system.graph, system.values, []
    if params := system.simulator.parameters:
        table = "".join(f"    {number(values[name])}, /* {quoted(name)} */\n" for name in params)
        code.append(scope.fill("static const double @params[] = {\n$table};\n", table=table))
    if graph.is_discrete:
        lags = [Channel("zoh", lag) for _, lag in graph.lags]
        latency, depth = window(lags)
        is_remembered = bool(lags)
        step, notes = _discrete_step(scope, system, shown, request.dt, depth)
    else:
        plan = stepping(system, request)
        assert request.dt
        lates = (values[graph.delays[name]] / request.dt if name in graph.delays else 0.0 for name in graph.inputs)
        channels = [Channel(hold, round(late, 12)) for hold, late in zip(plan.holds, lates, strict=True)]
        latency, depth = window(channels)
        is_remembered = bool(channels)
        step, notes = _ode_step(scope, system.showing(shown), plan, channels)
    more = _CLOCK if graph.uses_time else ""
    if is_remembered:
        more += scope.fill(_HISTORY, inputs=len(graph.inputs), depth=depth)
    states = "".join(f"    s->x[{i}] = {number(values[n])}; /* {quoted(n)} */\n" for i, n in enumerate(graph.states))
    code += [scope.fill(_INIT, states=states), step + scope.fill(_RESULT, outputs=len(graph.outputs) + len(shown))]
    types = scope.fill(_STATE, size=max(len(graph.states), 1), more=more)
    return Part(types, "\n".join(code), latency, (*notes, *system.notes))


def _discrete_step(
    scope: Scope, system: System, shown: Sequence[str], dt: float | None, depth: int
) -> tuple[str, list[str]]:
    graph, settles = system.graph, system.settles and bool(system.past)
    given = [*graph.output_names, *shown]
    signals = dict.fromkeys(past.signal for past in system.past.values() if settles and past.signal not in given)
    simulator, size = system.showing([*shown, *signals]), max(len(graph.states), 1)
    found = len(given) + len(signals) + sum(len(call.arguments) for call in graph.calls)
    reads = elements("u", len(graph.inputs))
    reads += [f"s->u[{graph.inputs.index(name)}][(s->newest + {depth - lag}) % {depth}]" for name, lag in graph.lags]
    if graph.uses_time:
        reads.append(f"s->start + s->k * {number(dt or 1.0)}")

    code, advance = [_graph(scope, simulator, "advance", "discrete")], "advance"
    if graph.calls:
        code.append(expansions(scope, graph.calls, size, 1 + len(reads), len(given) + len(signals)))
        advance = "evaluate"
    start, notes = "", []
    if settles:
        code.append(settling(scope, system, [*given, *signals], found, advance))
        start = scope.fill("    if (s->k == 0.0) @settle(s->x, row);\n")
        notes = [f"The first call settles the model at its inputs, in about the time of {RUN_INS[0]} later calls."]
    elif system.first:
        start = scope.fill(_BEFORE_FIRST, first=system.first, outputs=len(given), before=numbers(system.first_outputs))
    step = scope.fill(
        _DISCRETE_STEP,
        width=1 + len(reads) + len(graph.calls),
        found=found,
        remember=scope.fill(_REMEMBER, inputs=len(graph.inputs), depth=depth, latency=0) if graph.lags else _UNUSED,
        reads="".join(f"    row[{place}] = {read};\n" for place, read in enumerate(reads, 1)),
        start=start,
        size=size,
        advance=advance,
        outputs=len(given),
    )
    return "\n".join([*code, step]), notes


def _graph(scope: Scope, simulator: Simulator, label: str, scheme: str | None) -> str:
    """A function for one step of a scheme or, with none, for the stiffness."""
    graph, equations = simulator.graph, simulator.equations
    states = elements("x", len(graph.states))
    variables = elements(f"{scope.prefix}_params", len(simulator.parameters)) + states
    channels = len(graph.inputs) + len(graph.lags) + int(graph.uses_time) + len(graph.calls)
    if scheme:
        listed, times = equations.stepped(scheme)
        row, targets = elements("row", 1 + len(times) * channels), states + elements("y", len(listed[1]) - len(states))
        body = statements(listed, variables + row, targets)
        comment = "One step, and the outputs at its start. The row has its length, then the inputs at each stage."
    else:
        body = statements(equations.stiffness(), variables + elements("row", 1 + channels)[1:], ["y[0]"])
        comment = "One over the longest step at which RK4 is stable here."
    table = f", (void){scope.prefix}_params" if simulator.parameters else ""
    return scope.fill(_GRAPH, label=label, comment=comment, body=body, table=table)


def _ode_step(scope: Scope, simulator: Simulator, plan: Stepping, channels: list[Channel]) -> tuple[str, list[str]]:
    graph, (latency, depth) = simulator.graph, window(channels)
    times = simulator.equations.stepped(plan.scheme)[1]
    code = [_graph(scope, simulator, "advance", plan.scheme)]
    method = _SCHEMES.get(plan.scheme, plan.scheme)
    # A model whose decay rates move can turn stiff on an input that the step was not checked on.
    params = len(simulator.parameters)
    moves = any(kind == "variable" and index >= params for kind, index in simulator.equations.stiffness()[0])
    if may_turn_stiff := moves and plan.scheme == "automatic" and len(graph.states) <= _MOST_STIFF_STATES:
        code += [_graph(scope, simulator, "stiff", "rosenbrock"), _graph(scope, simulator, "stiffness", None)]
        method += f", or {_SCHEMES['rosenbrock']} for a step where that is unstable"

    reads = [channel.call(scope, place) for place, channel in enumerate(channels)]
    if graph.uses_time:
        # Just inside each end, so that a switch set for a sample's time falls between two steps.
        reads.append(scope.fill("s->start + s->k * ^DT + fmin(fmax(at, 1e-9), 1.0 - 1e-9) * ^DT"))
    is_graded, width = plan.scheme in _SCHEMES, len(reads)
    step = scope.fill(
        _ODE_STEP,
        stages=", ".join(map(number, times)),
        count=f"s->k == 0.0 ? {8 + 5 * plan.substeps} : {plan.substeps}" if is_graded else plan.substeps,
        width=1 + len(times) * width,
        outputs=len(graph.outputs),
        remember=scope.fill(_REMEMBER, inputs=len(channels), depth=depth, latency=latency) if channels else _UNUSED,
        size=max(len(graph.states), 1),
        grade=_GRADE if is_graded else "",
        times=len(times),
        reads="".join(f"            row[{1 + place} + i * {width}] = {read};\n" for place, read in enumerate(reads)),
        advance=scope.fill(_ADVANCE_OR_RESCUE if may_turn_stiff else _ADVANCE),
    )
    notes = [f"Integration: {method}. Steps in each sample: {plan.substeps} ({plan.basis})."]
    for place, channel in enumerate(channels):
        late = f", and arrives {channel.late:g} samples late" if channel.late else ""
        notes.append(f"u[{place}] has the hold {channel.hold}{late}.")
    return "\n".join([*code, hold_functions(scope, channels) + step]), notes


_EXPANSION = """
/* A weighted sum of one profile around some points. A row of the table has a weight and then a point. */
static double @$profile(const double *table, int points, int size, const double *scales, const double *z)
{
    double sum = 0.0;
    int point, i;
    for (point = 0; point < points; point++, table += size + 1) {
        double r = 0.0;
        for (i = 0; i < size; i++) {
            const double gap = (z[i] - table[i + 1]) * scales[i];
            r += gap * gap;
        }
        $term
    }
    return sum;
}
"""
_PROFILES = {
    "rbf": "sum += table[0] * exp(-0.5 * r);",
    "matern32": "r = sqrt(3.0 * r);\n        sum += table[0] * (1.0 + r) * exp(-r);",
    "matern52": "r = sqrt(5.0 * r);\n        sum += table[0] * (1.0 + r + r * r / 3.0) * exp(-r);",
}
_EVALUATE = """
/* One step. A first pass, on a copy of the states, gives the expansions' arguments. */
static void @evaluate(double *x, double *row, double *found)
{
    double copy[$size];
    int i;
    for (i = 0; i < $size; i++) copy[i] = x[i];
    @advance(copy, row, found);
$calls    @advance(x, row, found);
}
"""
# This follows `steady_state.settled_past`, which it cannot call, since the first input comes only at run time.
_SETTLE = """
/* Each state is a past value of one of these signals: where a step gives it, and its standard deviation. */
static const int @owners[] = {$owners}, @places[] = {$places};
static const double @spreads[] = {$spreads};

/* How far one step moves signals that have been constant, in standard deviations. Returns the sum of squares. */
static double @drift(const double *y, double *row, double *drift)
{
    double x[$size], found[$found], sum = 0.0;
    int i;
    for (i = 0; i < $size; i++) x[i] = y[@owners[i]];
    @$advance(x, row, found);
    for (i = 0; i < $signals; i++) {
        drift[i] = (found[@places[i]] - y[i]) / @spreads[i];
        sum += drift[i] * drift[i];
    }
    return sum;
}

/* Takes Newton steps towards an equilibrium for as long as they help, and says whether it found one. */
static int @solve(double *y, double *row, const double *start)
{
    enum { N = $signals };
    double now[N], moved[N], trial[N], a[N][N + 1], cost = @drift(y, row, now), better;
    int round, i, j, column;
    for (round = 0; round < 20 && cost > 1e-30 && isfinite(cost); round++) {
        for (j = 0; j < N; j++) {
            for (i = 0; i < N; i++) trial[i] = y[i] + (i == j ? 1e-6 * @spreads[i] : 0.0);
            @drift(trial, row, moved);
            for (i = 0; i < N; i++) a[i][j] = (moved[i] - now[i]) / 1e-6, a[i][N] = now[i];
        }
        for (column = 0; column < N; column++) {
            for (i = column + 1; i < N; i++)
                if (fabs(a[i][column]) > fabs(a[column][column]))
                    for (j = 0; j <= N; j++) better = a[i][j], a[i][j] = a[column][j], a[column][j] = better;
            for (i = 0; i < N; i++)
                if (i != column && a[column][column] != 0.0)
                    for (j = N; j >= column; j--) a[i][j] -= a[i][column] / a[column][column] * a[column][j];
        }
        for (i = 0; i < N; i++) trial[i] = y[i] - (a[i][i] != 0.0 ? @spreads[i] * a[i][N] / a[i][i] : 0.0);
        better = @drift(trial, row, moved);
        if (!(better < (1.0 - 1e-6) * cost)) break;
        for (i = 0; i < N; i++) y[i] = trial[i], now[i] = moved[i];
        cost = better;
    }
    for (i = 0; i < N; i++)
        if (!(fabs(now[i]) < 1e-9 && fabs(y[i] - start[i]) < 1e8 * @spreads[i])) return 0;
    return 1;
}

/* Puts the states at rest under these inputs. Where there is no equilibrium, they are left as they are. */
static void @settle(double *x, double *row)
{
    double copy[$size], found[$found], start[$signals], y[$signals];
    int i, is_found;
    for (i = 0; i < $size; i++) start[@owners[i]] = copy[i] = x[i];
    /* Running in first finds the equilibrium that attracts, where there are several. */
    for (i = 0; i < $run_in; i++) @$advance(copy, row, found);
    for (i = 0; i < $signals; i++) y[i] = found[@places[i]];
    is_found = @solve(y, row, start);
    if (!is_found) {
        for (i = 0; i < $signals; i++) y[i] = start[i];
        is_found = @solve(y, row, start);
    }
    if (is_found) for (i = 0; i < $size; i++) x[i] = y[@owners[i]];
}
"""


def expansions(scope: Scope, calls: Sequence[Call], size: int, slot: int, argument: int) -> str:
    """`evaluate` and its tables. The values go into the row from `slot`, and the arguments begin at `argument`."""
    used = {call.expansion.profile for call in calls}
    code = [scope.fill(_EXPANSION, profile=name, term=term) for name, term in _PROFILES.items() if name in used]
    lines = ""
    for place, (expansion, arguments) in enumerate(calls):
        table = f"{scope.prefix}_table{place}"
        rows = "".join(f"    {numbers(row)},\n" for row in np.c_[expansion.weights, expansion.points])
        code.append(
            f"static const double {table}_scales[] = {{{numbers(1 / expansion.lengths)}}};\n"
            f"static const double {table}[] = {{\n{rows}}};\n"
        )
        given = f"{table}, {len(expansion.points)}, {len(arguments)}, {table}_scales, found + {argument}"
        lines += f"    row[{slot + place}] = {scope.prefix}_{expansion.profile}({given});\n"
        argument += len(arguments)
    return "\n".join([*code, scope.fill(_EVALUATE, size=size, calls=lines)])


def settling(scope: Scope, system: System, outputs: Sequence[str], found: int, advance: str) -> str:
    """`settle`, given the names of what the function `advance` finds, and how many values that is in all."""
    signals = {past.signal: past.output for past in system.past.values()}
    spreads = [system.training.spreads[output] if system.training else 1.0 for output in signals.values()]
    return scope.fill(
        _SETTLE,
        owners=", ".join(str(list(signals).index(system.past[name].signal)) for name in system.graph.states),
        places=", ".join(str(outputs.index(signal)) for signal in signals),
        spreads=numbers(spreads),
        size=len(system.graph.states),
        signals=len(signals),
        found=found,
        advance=advance,
        run_in=RUN_INS[0],
    )

"""What a difference equation may need in C beside its graph: expansions, and settling at the first input."""

from collections.abc import Sequence

import numpy as np

from .._engine.graph import Call
from .._engine.steady_state import RUN_INS
from .._engine.system import System
from ._c_text import Scope, numbers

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

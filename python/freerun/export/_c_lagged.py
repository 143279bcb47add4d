"""NARX, linear and Gaussian-process models as C."""

import numpy as np

from .._models.gp import GPNARX
from .._models.gp.member import Member
from .._models.lagged import Lag, Lagged
from .._models.lagged.start import _RUN_IN
from .._models.narx.model import PolynomialModel
from ._c_text import Part, Scope, elements, number, numbers, static_statements
from ._graphs import narx_graph, narx_lags

_STATE = """
typedef struct {
    double y[$runs][$outputs][$y_depth]; /* Each run's past outputs, the latest first. */
    double u[$inputs_size][$u_depth]; /* The inputs, from this sample back. */
    int has_started;
} @state;
"""
_ADVANCE = """
static void @push(double *past, int depth, double value)
{
    while (--depth > 0) past[depth] = past[depth - 1];
    past[0] = value;
}

/* Starts as if the outputs and the inputs had always had these values. */
static void @fill(@state *s, const double *y, const double *u)
{
    int run, i, lag;
    for (run = 0; run < $runs; run++)
        for (i = 0; i < $outputs; i++)
            for (lag = 0; lag < $y_depth; lag++) s->y[run][i][lag] = y[i];
    for (i = 0; i < $inputs; i++)
        for (lag = 0; lag < $u_depth; lag++) s->u[i][lag] = u[i];
    s->has_started = 1;
}

static void @advance(@state *s, const double *u, double *y)
{
    static const double shares[] = {$shares};
    double next[$runs][$outputs];
    int run, i;
    for (i = 0; i < $inputs; i++) @push(s->u[i], $u_depth, u[i]);
    @predict(s, next);
    for (i = 0; i < $outputs; i++) {
        y[i] = 0.0;
        for (run = 0; run < $runs; run++) {
            y[i] += shares[run] * next[run][i];
            @push(s->y[run][i], $y_depth, next[run][i]);
        }
    }
}
"""
# This follows `_lagged.start`, which it cannot call, since the first input is known only when the code runs.
_SETTLE = """
static const double @means[] = {$means}, @spreads[] = {$spreads};

/* How far one step moves outputs that have been constant, in standard deviations. Returns the sum of squares. */
static double @drift(@state *s, const double *y, const double *u, double *drift)
{
    double sum = 0.0;
    int i;
    @fill(s, y, u);
    @advance(s, u, drift);
    for (i = 0; i < $outputs; i++) {
        drift[i] = (drift[i] - y[i]) / @spreads[i];
        sum += drift[i] * drift[i];
    }
    return sum;
}

/* Takes Newton steps towards an equilibrium for as long as they help, and says whether it found one. */
static int @solve(@state *s, double *y, const double *u)
{
    enum { N = $outputs };
    double now[N], moved[N], trial[N], a[N][N + 1], cost = @drift(s, y, u, now), better;
    int round, i, j, column;
    for (round = 0; round < 20 && cost > 1e-30 && isfinite(cost); round++) {
        for (j = 0; j < N; j++) {
            for (i = 0; i < N; i++) trial[i] = y[i] + (i == j ? 1e-6 * @spreads[i] : 0.0);
            @drift(s, trial, u, moved);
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
        better = @drift(s, trial, u, moved);
        if (!(better < (1.0 - 1e-6) * cost)) break;
        for (i = 0; i < N; i++) y[i] = trial[i], now[i] = moved[i];
        cost = better;
    }
    for (i = 0; i < N; i++)
        if (!(fabs(now[i]) < 1e-9 && fabs(y[i] - @means[i]) < 1e8 * @spreads[i])) return 0;
    return 1;
}

/* Starts at rest under these inputs or, where there is no equilibrium, from the means of the training outputs. */
static void @settle(@state *s, const double *u)
{
    double y[$outputs];
    int i, is_found;
    /* Running in first finds the equilibrium that attracts, where there are several. */
    @fill(s, @means, u);
    for (i = 0; i < $run_in; i++) @advance(s, u, y);
    is_found = @solve(s, y, u);
    if (!is_found) {
        for (i = 0; i < $outputs; i++) y[i] = @means[i];
        is_found = @solve(s, y, u);
    }
    @fill(s, is_found ? y : @means, u);
}
"""
_STEP = """
${link}void @init(@state *s)
{
    unsigned char *byte = (unsigned char *)s;
    while (byte < (unsigned char *)(s + 1)) *byte++ = 0;
}

${link}int @step(@state *s, const double *u, double *y)
{
    int i, is_finite = 1;
$start    @advance(s, u, y);
    for (i = 0; i < $outputs; i++) is_finite = is_finite && isfinite(y[i]);
    return is_finite ? ^OK : ^DIVERGED;
}
"""
_PREDICT = """
static void @predict(const @state *s, double next[][$outputs])
{
$body
    (void)s;
}
"""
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


def lagged(scope: Scope, model: Lagged, settles: bool = True) -> Part:
    """Unless it `settles` by itself, its `fill` is to be called before the first step."""
    count, frame = len(model.outputs), model._frame
    if isinstance(model, GPNARX):
        lags, shares = [lag for each in model._fits for lag in each.lags], [each.share for each in model._fits]
        predict = _processes(scope, model)
    else:
        assert isinstance(model, PolynomialModel)
        lags, shares = narx_lags(equation := model._equation.process), [1.0]
        variables = [_past(lag, 0, count) for lag in lags]
        body = static_statements(narx_graph(equation), variables, elements("next[0]", count))
        predict = scope.fill(_PREDICT, outputs=count, body=body)
    values = {
        "runs": len(shares),
        "shares": numbers(shares),
        "outputs": count,
        "inputs": len(model.inputs),
        "inputs_size": max(len(model.inputs), 1),
        "y_depth": max([1, *(lag for signal, lag in lags if signal < count)]),
        "u_depth": 1 + max([0, *(lag for signal, lag in lags if signal >= count)]),
        "means": numbers(frame.means),
        "spreads": numbers(frame.spreads),
        "run_in": _RUN_IN,
        "start": scope.fill("    if (!s->has_started) @settle(s, u);\n") * settles,
    }
    code = [predict, *(scope.fill(text, **values) for text in [_ADVANCE, *[_SETTLE] * settles, _STEP])]
    note = f"The first call settles the model at its inputs, which takes about as long as {_RUN_IN} later calls."
    return Part(scope.fill(_STATE, **values), "\n".join(code), notes=(note,) * settles)


def _past(lag: Lag, run: int, outputs: int) -> str:
    is_output = lag.signal < outputs
    return f"s->y[{run}][{lag.signal}][{lag.lag - 1}]" if is_output else f"s->u[{lag.signal - outputs}][{lag.lag}]"


def _processes(scope: Scope, model: GPNARX) -> str:
    """Each fit in the average runs on its own past outputs."""
    used = {part for member in model._fits for own in member.posteriors for part in own.kernel.parts}
    code = [scope.fill(_EXPANSION, profile=name, term=term) for name, term in _PROFILES.items() if name in used]
    bodies: list[str] = []
    for run, member in enumerate(model._fits):
        tables, body = _member(scope, model, member, run)
        code, bodies = code + tables, [*bodies, body]
    return "\n".join([*code, scope.fill(_PREDICT, outputs=len(model.outputs), body="\n".join(bodies))])


def _member(scope: Scope, model: GPNARX, member: Member, run: int) -> tuple[list[str], str]:
    centres, spreads, size = model._scaling.centres, model._scaling.spreads, len(member.lags)
    lines = ["const double z[] = {"]
    for lag in member.lags:
        past = _past(lag, run, len(model.outputs))
        lines.append(f"    ({past} - {number(centres[lag.signal])}) / {number(spreads[lag.signal])},")
    lines, tables = [*lines, "};", "double sum;"], []
    for output, own in enumerate(member.posteriors):
        lines.append("sum = 0.0;")
        for part, variance, lengths in own.kernel.terms():
            if part == "linear":
                lines.append(f"sum += {number(variance * own.weights.sum())};")
                lines += [f"sum += {number(v)} * z[{i}];" for i, v in enumerate(variance * (own.weights @ own.points))]
                continue
            table = f"{scope.prefix}_{part}_{run}_{output}"
            rows = "".join(f"    {numbers(row)},\n" for row in np.c_[variance * own.weights, own.points])
            tables.append(
                f"static const double {table}_scales[] = {{{numbers(1 / lengths)}}};\n"
                f"static const double {table}[] = {{\n{rows}}};\n"
            )
            lines.append(f"sum += {scope.prefix}_{part}({table}, {len(own.points)}, {size}, {table}_scales, z);")
        lines.append(f"next[{run}][{output}] = {number(centres[output])} + {number(spreads[output])} * sum;")
    return tables, "\n".join(["    {", *(f"        {line}" for line in lines), "    }"])

//! A linearly implicit step for stiff equations, on the graph's own Jacobian.
//!
//! It is RODAS3 (Sandu et al. 1997): third order, L-stable, and exact in the limit of infinite stiffness.
//! With no iteration to converge, it is straight-line code and runs in lanes like any other step.

use freerun_kernel::{Expr, Op};

use crate::equations::Equations;

const GAMMA: f64 = 0.5;

/// One stage solves `(I - GAMMA h J) k = GAMMA (h f + carried + drift h^2 df/dt)`.
struct Stage {
    time: f64,
    /// The earlier stages' weights in the state that `f` is taken at, and in the carried term.
    state: &'static [f64],
    carried: &'static [f64],
    drift: f64,
}

const STAGES: [Stage; 4] = [
    Stage { time: 0.0, state: &[], carried: &[], drift: 0.5 },
    Stage { time: 0.0, state: &[0.0], carried: &[4.0], drift: 1.5 },
    Stage { time: 1.0, state: &[2.0, 0.0], carried: &[1.0, -1.0], drift: 0.0 },
    Stage { time: 1.0, state: &[2.0, 0.0, 1.0], carried: &[1.0, -1.0, -8.0 / 3.0], drift: 0.0 },
];
const WEIGHTS: [f64; 4] = [2.0, 0.0, 1.0, 1.0];

/// The same as RK4's, so that the two can read the same rows. The middle gives the inputs' slope.
pub const INPUT_TIMES: [f64; 3] = [0.0, 0.5, 1.0];

/// Rows of a matrix, with `None` for an entry that is always zero.
type Sparse<'g> = Vec<Vec<Option<Expr<'g>>>>;

/// The states a step of `length` later. `arguments` gives the equations' arguments at a time within the step.
pub(crate) fn step<'g>(
    equations: &Equations,
    states: &[Expr<'g>],
    length: Expr<'g>,
    arguments: impl Fn(f64, &[Expr<'g>]) -> Vec<Expr<'g>>,
) -> Vec<Expr<'g>> {
    let (graph, shape) = (length.graph, equations.shape);
    let [start, middle, end] = INPUT_TIMES.map(|time| arguments(time, states));
    let input_change =
        |index: usize| (index >= shape.values()).then(|| 4.0 * middle[index] - 3.0 * start[index] - end[index]);
    let (_, drift) =
        equations.update.call_with_tangents(graph, &start, &(0..shape.arity()).map(input_change).collect::<Vec<_>>());

    // A state that is pressed against a limit stays there for the step, and the others must not expect it to move.
    let first_slopes = equations.update.call(graph, &start);
    let pinned = equations.pinned(states, &first_slopes);
    let unless_pinned = |state: usize, value: Expr<'g>| pinned[state].select(0.0, value);

    let jacobian = equations.update.jacobian(graph, &start, shape.parameters..shape.values());
    let mut matrix = jacobian.clone();
    for (row, entries) in matrix.iter_mut().enumerate() {
        entries.iter_mut().for_each(|entry| *entry = entry.map(|slope| -GAMMA * length * unless_pinned(row, slope)));
        entries[row] = Some(entries[row].map_or(graph.number(1.0), |entry| 1.0 + entry));
    }
    let (inverse_pivots, determinant) = factorise(&mut matrix);

    let mut increments: Vec<Vec<Expr>> = Vec::new();
    let combined = |base: Expr<'g>, weights: &[f64], increments: &[Vec<Expr<'g>>], state: usize| {
        let terms = weights.iter().zip(increments).filter(|(weight, _)| **weight != 0.0);
        terms.fold(base, |sum, (&weight, increment)| sum + weight * increment[state])
    };
    let advanced = |weights: &[f64], increments: &[Vec<Expr<'g>>]| -> Vec<_> {
        (0..states.len()).map(|state| combined(states[state], weights, increments, state)).collect()
    };
    for stage in &STAGES {
        let here = advanced(stage.state, &increments);
        let mut slopes = first_slopes.clone();
        if stage.time != 0.0 {
            // A stage overshoots by design. The equations see it within its limits, and the Jacobian adds the rest.
            let inside = equations.limited(here.clone());
            slopes = equations.update.call(graph, &arguments(stage.time, &inside));
            for column in (0..states.len()).filter(|&column| equations.has_limits(column)) {
                for (slope, row) in slopes.iter_mut().zip(&jacobian) {
                    *slope = row[column].map_or(*slope, |entry| *slope + entry * (here[column] - inside[column]));
                }
            }
        }
        let right = slopes.into_iter().zip(&drift).enumerate().map(|(state, (slope, drift))| {
            let slope = drift.filter(|_| stage.drift != 0.0).map_or(slope, |drift| slope + stage.drift * drift);
            GAMMA * combined(length * unless_pinned(state, slope), stage.carried, &increments, state)
        });
        increments.push(solve(&matrix, &inverse_pivots, right.collect()));
    }

    // The method damps fast growth just as it damps fast decay, which would hide a blow-up. Decay makes the
    // determinant more than one, so a small one fails the step.
    let is_sound = graph.number(0.25).with(Op::Less, determinant);
    equations
        .limited(advanced(&WEIGHTS, &increments))
        .into_iter()
        .map(|state| is_sound.select(state, f64::NAN))
        .collect()
}

/// LU in place, without pivoting, which the identity in the matrix allows. Zeros cost nothing.
fn factorise<'g>(matrix: &mut Sparse<'g>) -> (Vec<Expr<'g>>, Expr<'g>) {
    let mut pivots = Vec::new();
    for pivot in 0..matrix.len() {
        let (above, below) = matrix.split_at_mut(pivot + 1);
        let pivot_row = &above[pivot];
        pivots.push(pivot_row[pivot].expect("the diagonal is never empty"));
        for row in below {
            let Some(factor) = row[pivot].map(|entry| entry * (1.0 / pivots[pivot])) else { continue };
            row[pivot] = Some(factor);
            for (entry, upper) in row.iter_mut().zip(pivot_row).skip(pivot + 1) {
                *entry =
                    upper.map_or(*entry, |upper| Some(entry.map_or(-(factor * upper), |entry| entry - factor * upper)));
            }
        }
    }
    let determinant = pivots.iter().copied().reduce(|product, pivot| product * pivot).expect("there is a state");
    (pivots.into_iter().map(|pivot| 1.0 / pivot).collect(), determinant)
}

fn solve<'g>(factors: &Sparse<'g>, inverse_pivots: &[Expr<'g>], mut x: Vec<Expr<'g>>) -> Vec<Expr<'g>> {
    let reduced = |x: &[Expr<'g>], row: usize, columns: std::ops::Range<usize>| {
        columns.fold(x[row], |rest, column| factors[row][column].map_or(rest, |entry| rest - entry * x[column]))
    };
    for row in 0..x.len() {
        x[row] = reduced(&x, row, 0..row);
    }
    for row in (0..x.len()).rev() {
        x[row] = reduced(&x, row, row + 1..x.len()) * inverse_pivots[row];
    }
    x
}

/// How fast the quickest state decays by itself: the most negative entry on the Jacobian's diagonal.
pub(crate) fn fastest_decay<'g>(equations: &Equations, arguments: &[Expr<'g>]) -> Expr<'g> {
    let (graph, shape) = (arguments[0].graph, equations.shape);
    let jacobian = equations.update.jacobian(graph, arguments, shape.parameters..shape.values());
    let rates = jacobian.iter().enumerate().filter_map(|(state, row)| row[state]);
    rates.fold(graph.number(0.0), |fastest, rate| fastest.with(Op::Max, -rate))
}

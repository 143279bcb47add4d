//! Levenberg-Marquardt (Levenberg 1944, Marquardt 1963) within a box, from many starts at once.
//!
//! A step solves `(J' J + damping * mean(diag(J' J)) I) step = -J' r`, with an active set for the bounds.
//!
//! The starts move in step, and each tries several dampings at a time, so that evaluations come in
//! batches large enough to fill the lanes. No start has any effect on another.

use nalgebra::{DMatrix, DVector};

use crate::{Bounds, Objective, Stopped};

/// A cost that is a sum of squared residuals `r`, with Jacobian `J`, near one point.
#[derive(Clone, Debug)]
pub struct Linearization {
    /// `J' r`
    pub gradient: Vec<f64>,
    /// `J' J`, row after row.
    pub curvature: Vec<f64>,
}

pub trait LeastSquares: Objective {
    fn linearize(&self, points: &[f64]) -> Result<Vec<Linearization>, Stopped>;

    /// Whether the work may go on. It is asked before each factorisation, which evaluates nothing.
    fn check(&self) -> Result<(), Stopped> {
        Ok(())
    }
}

/// Where one start has got to.
#[derive(Clone, Debug)]
pub struct Descent {
    pub point: Vec<f64>,
    pub cost: f64,
    /// Whether no step was left that gains more than the tolerance.
    pub converged: bool,
    /// How many points have been evaluated, counting a linearization as one for each coordinate.
    pub evaluations: usize,
    /// As a share of the mean curvature. One value for all coordinates keeps those with little effect
    /// from flying off, and suits a box whose sides are alike.
    damping: f64,
    local: Option<Linearization>,
}

/// The multiples of a start's damping that it tries together: four fill an AVX2 vector, and are about a factor of
/// thirty apart. They lean towards less damping, which converges faster.
const DAMPING_TRIALS: [f64; 4] = [1e-3, 0.03, 1.0, 30.0];
/// The first trials then span from nearly Gauss-Newton to the customary start of a thousandth.
const FIRST_DAMPING: f64 = 1e-4;
/// After no trial has gained, this puts the least of the next trials above the greatest of the last.
const DAMPING_AFTER_FAILURE: f64 = 1e5;
/// Below the rounding of the curvature, so the same as none.
const LEAST_DAMPING: f64 = 1e-18;
/// A step that is this much shorter than Gauss-Newton's, and still gains nothing, is at a minimum or a corner.
const MOST_DAMPING: f64 = 1e7;

/// Descends from each start until a step gains less than `tolerance` of its cost, or `iterations` pass.
pub fn descend(
    problem: &dyn LeastSquares,
    bounds: &Bounds,
    starts: &[f64],
    iterations: usize,
    tolerance: f64,
) -> Result<Vec<Descent>, Stopped> {
    let mut descents = begin_descents(problem, bounds, starts)?;
    continue_descents(problem, bounds, &mut descents, iterations, tolerance)?;
    Ok(descents)
}

/// The first half of [`descend`]: each start with its cost.
pub fn begin_descents(problem: &dyn LeastSquares, bounds: &Bounds, starts: &[f64]) -> Result<Vec<Descent>, Stopped> {
    let begin = |(point, cost): (&[f64], f64)| Descent {
        point: point.to_vec(),
        cost: if cost.is_finite() { cost } else { f64::INFINITY },
        converged: false,
        evaluations: 1,
        damping: FIRST_DAMPING,
        local: None,
    };
    Ok(starts.chunks(bounds.dimensions()).zip(problem.costs(starts, None)?).map(begin).collect())
}

/// The second half of [`descend`]. If it is stopped, each descent holds the best point that it had reached.
pub fn continue_descents(
    problem: &dyn LeastSquares,
    bounds: &Bounds,
    descents: &mut [Descent],
    iterations: usize,
    tolerance: f64,
) -> Result<(), Stopped> {
    for _ in 0..iterations {
        let mut active: Vec<_> = descents.iter_mut().filter(|d| d.cost.is_finite() && !d.converged).collect();
        let moved: Vec<f64> = active.iter().filter(|d| d.local.is_none()).flat_map(|d| d.point.clone()).collect();
        for (descent, local) in active.iter_mut().filter(|d| d.local.is_none()).zip(problem.linearize(&moved)?) {
            descent.evaluations += local.gradient.len();
            descent.local = Some(local);
            let undamped = descent.propose(problem, bounds, LEAST_DAMPING);
            problem.check()?;
            descent.converged = undamped.is_some_and(|(_, gain)| gain <= tolerance * descent.cost);
        }
        active.retain(|descent| !descent.converged);
        if active.is_empty() {
            break;
        }

        let (mut trials, mut ceilings) = (Vec::new(), Vec::new());
        for (descent, factor) in active.iter().flat_map(|descent| DAMPING_TRIALS.map(|factor| (descent, factor))) {
            let proposal = descent.propose(problem, bounds, factor * descent.damping);
            problem.check()?;
            trials.extend(proposal.map_or_else(|| descent.point.clone(), |(point, _)| point));
            ceilings.push(descent.cost);
        }
        let costs = problem.costs(&trials, Some(&ceilings))?;
        let per_start =
            trials.chunks(DAMPING_TRIALS.len() * bounds.dimensions()).zip(costs.chunks(DAMPING_TRIALS.len()));
        for (descent, (trials, costs)) in active.into_iter().zip(per_start) {
            descent.take_best(trials, costs, tolerance);
        }
    }
    Ok(())
}

impl Descent {
    /// The damped step's end, and the fall in cost that the linearization expects of it.
    ///
    /// A coordinate that would leave the box stays on its bound, and the others are solved for again. There is no
    /// step if the factorisation fails or the work is stopped.
    fn propose(&self, problem: &dyn LeastSquares, bounds: &Bounds, damping: f64) -> Option<(Vec<f64>, f64)> {
        let (local, count) = (self.local.as_ref()?, self.point.len());
        let gradient = DVector::from_column_slice(&local.gradient);
        let curvature = DMatrix::from_row_slice(count, count, &local.curvature);
        let ridge = damping * curvature.trace() / count as f64 + f64::MIN_POSITIVE;
        let room = |j: usize| (bounds.lower[j] - self.point[j], bounds.upper[j] - self.point[j]);
        let is_pressed = |j: usize| if gradient[j] > 0.0 { room(j).0 >= 0.0 } else { room(j).1 <= 0.0 };

        let mut free: Vec<_> = (0..count).filter(|&j| !is_pressed(j)).collect();
        let mut step = DVector::zeros(count);
        while !free.is_empty() {
            problem.check().ok()?;
            let mut system = curvature.select_rows(&free).select_columns(&free);
            // The relative part keeps the factorisation alive when columns are dependent.
            system.set_diagonal(&system.diagonal().map(|diagonal| diagonal * (1.0 + 1e-14) + ridge));
            let change = system.cholesky()?.solve(&-(&gradient + &curvature * &step).select_rows(&free));

            // Go as far as the first bound in the way, which always lowers the damped model.
            let reach = |(&j, &change): (&usize, &f64)| {
                let wall = if change < 0.0 { room(j).0 } else { room(j).1 };
                if change == 0.0 { f64::INFINITY } else { (wall - step[j]) / change }
            };
            let (blocked, share) =
                free.iter().zip(&change).map(reach).enumerate().min_by(|a, b| a.1.total_cmp(&b.1))?;
            free.iter().zip(&change).for_each(|(&j, change)| step[j] += share.min(1.0) * change);
            if share >= 1.0 {
                break;
            }
            // Past the wall, so that pinning lands on it exactly.
            step[free.remove(blocked)] *= 1.0 + 1e-12;
        }

        let mut point: Vec<_> = self.point.iter().zip(&step).map(|(x, step)| x + step).collect();
        bounds.pin(&mut point);
        let gain = -step.dot(&(2.0 * gradient + curvature * &step));
        gain.is_finite().then_some((point, gain))
    }

    fn take_best(&mut self, trials: &[f64], costs: &[f64], tolerance: f64) {
        self.evaluations += costs.len();
        let better = (0..costs.len()).filter(|&trial| costs[trial] < self.cost);
        let Some(best) = better.min_by(|&a, &b| costs[a].total_cmp(&costs[b])) else {
            self.damping *= DAMPING_AFTER_FAILURE;
            self.converged = self.damping > MOST_DAMPING;
            return;
        };
        // A small gain means the end only if less damping was tried and did no better.
        let could_be_bolder = best == 0 && self.damping > LEAST_DAMPING;
        self.converged = self.cost - costs[best] <= tolerance * self.cost && !could_be_bolder;
        self.damping = (self.damping * DAMPING_TRIALS[best]).max(LEAST_DAMPING);
        self.point = trials[best * self.point.len()..][..self.point.len()].to_vec();
        (self.cost, self.local) = (costs[best], None);
    }
}

//! Levenberg-Marquardt on a model's coefficients and initial outputs.

use std::cell::RefCell;
use std::time::Instant;

use freerun_search::{Bounds, LeastSquares, Linearization, Objective, Stopped, descend};

use super::regression::{Fit, Regression};
use super::sensitivity::Run;
use super::step::Step;
use crate::cancel::Cancel;
use crate::parallel::in_parallel;

/// A point is a change to `origin`, in units that give the Jacobian's columns unit length there.
struct Refinement<'a> {
    regression: &'a Regression,
    step: Step,
    origin: &'a Fit,
    units: Vec<f64>,
    /// The linearization at the origin, which gave the units.
    first: RefCell<Option<Linearization>>,
    deadline: Option<Instant>,
    cancel: &'a Cancel,
}

impl Regression {
    /// Refines each model from the best of its guesses, which share their terms. Gives each with its cost.
    ///
    /// At the `deadline`, each stays where it has got to.
    pub fn refine(
        &self,
        guesses: &[Vec<Fit>],
        iterations: usize,
        tolerance: f64,
        deadline: Option<Instant>,
        cancel: &Cancel,
    ) -> Result<Vec<(Fit, f64)>, Stopped> {
        let refine = |guesses: &[Fit]| {
            let step = Step::for_fitting(self.library.clone(), &guesses[0].terms, self.backend);
            let costs = self.costs(&step, guesses, cancel)?;
            let (origin, cost) = guesses.iter().zip(costs).min_by(|a, b| a.1.total_cmp(&b.1)).expect("a guess");
            let units = vec![1.0; origin.terms.len() + self.starts(&step).len()];
            if iterations == 0 || cost.is_infinite() || units.is_empty() || has_passed(deadline) {
                return Ok((origin.clone(), cost));
            }
            let mut problem =
                Refinement { regression: self, step, origin, units, first: RefCell::new(None), deadline, cancel };
            let start = problem.balance()?;
            // No bounds, but for keeping squares finite.
            let bounds = Bounds::cube(start.len(), -1e150, 1e150);
            let end = descend(&problem, &bounds, &start, iterations, tolerance)?.remove(0);
            Ok((problem.fit_at(&end.point), end.cost))
        };
        in_parallel(guesses.len(), |model| refine(&guesses[model])).into_iter().collect()
    }

    /// The sum of squared weighted errors of each, which is infinite where the run diverges.
    fn costs(&self, step: &Step, fits: &[Fit], cancel: &Cancel) -> Result<Vec<f64>, Stopped> {
        let mut batch = step.kernel.batch(fits.len());
        for (record, rows) in self.records.iter().enumerate() {
            fits.iter().enumerate().for_each(|(lane, fit)| self.load(step, &mut batch, lane, fit, record));
            step.advance(&mut batch, &self.rows, rows.clone(), cancel, |_, _| ())?;
        }
        let starts = self.starts(step);
        let total = |(lane, fit): (usize, &Fit)| {
            let leads =
                starts.iter().map(|&(place, record, state)| fit.starts[place] * self.start_weight(record, state));
            let cost = leads.fold(batch.get(lane, step.kernel.shape().values() - 1), |sum, error| sum + error * error);
            if cost.is_finite() { cost } else { f64::INFINITY }
        };
        Ok(fits.iter().enumerate().map(total).collect())
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

impl Refinement<'_> {
    /// Sets the units, and gives the origin.
    fn balance(&mut self) -> Result<Vec<f64>, Stopped> {
        let (count, origin) = (self.units.len(), vec![0.0; self.units.len()]);
        let local = self.linearize(&origin)?.remove(0);
        let unit =
            |index: usize| Some(1.0 / local.curvature[index * (count + 1)].sqrt()).filter(|unit| unit.is_finite());
        self.units = (0..count).map(|index| unit(index).unwrap_or(0.0)).collect();
        self.first.replace(Some(
            self.scaled(|a, b| if b < count { local.curvature[a * count + b] } else { local.gradient[a] }),
        ));
        Ok(origin)
    }

    fn scaled(&self, product: impl Fn(usize, usize) -> f64) -> Linearization {
        let (units, count) = (&self.units, self.units.len());
        Linearization {
            gradient: (0..count).map(|a| product(a, count) * units[a]).collect(),
            curvature: (0..count * count)
                .map(|i| product(i / count, i % count) * units[i / count] * units[i % count])
                .collect(),
        }
    }

    fn fit_at(&self, point: &[f64]) -> Fit {
        let (mut fit, mut changes) = (self.origin.clone(), point.iter().zip(&self.units).map(|(x, unit)| x * unit));
        fit.coefficients.iter_mut().zip(&mut changes).for_each(|(value, change)| *value += change);
        for ((place, ..), change) in self.regression.starts(&self.step).into_iter().zip(changes) {
            fit.starts[place] += change;
        }
        fit
    }
}

impl Objective for Refinement<'_> {
    fn costs(&self, points: &[f64], _: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        let fits: Vec<_> = points.chunks(self.units.len()).map(|point| self.fit_at(point)).collect();
        self.regression.costs(&self.step, &fits, self.cancel)
    }
}

impl LeastSquares for Refinement<'_> {
    fn linearize(&self, points: &[f64]) -> Result<Vec<Linearization>, Stopped> {
        let at = |point: &[f64]| {
            if let Some(first) = self.first.take() {
                return Ok(first);
            }
            if has_passed(self.deadline) {
                // A zero gradient ends the descent.
                return Ok(self.scaled(|_, _| 0.0));
            }
            let fit = self.fit_at(point);
            let sums = Run::new(self.regression, &self.step, &fit, self.cancel)?.products(&[], &[])?;
            Ok(self.scaled(|a, b| sums[0][[a, b]] + sums[1][[a, b]]))
        };
        points.chunks(self.units.len()).map(at).collect()
    }
}

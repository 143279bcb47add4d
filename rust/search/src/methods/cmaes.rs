//! CMA-ES (Hansen and Ostermeier 2001), with the positive weights and rates of Hansen's 2016 tutorial.
//!
//! It samples without bounds, in units of the box, and each sample is mirrored into the box to be evaluated.
//! So the walls do not distort what it learns.

use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};

use super::differential::normal;
use super::{Context, Optimizer};
use crate::Population;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The first standard deviation, as a share of each range.
    pub step: f64,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    /// The latest samples.
    population: Population,
    generation: i32,
    mean: DVector<f64>,
    step: f64,
    covariance: DMatrix<f64>,
    /// The covariance's eigenvectors, and the square roots of its eigenvalues.
    axes: DMatrix<f64>,
    lengths: DVector<f64>,
    step_path: DVector<f64>,
    shape_path: DVector<f64>,
    /// A column of standard normal numbers for each sample.
    draws: DMatrix<f64>,
}

/// The tutorial's constants.
struct Rates {
    weights: DVector<f64>,
    /// How many parents the weights amount to.
    parents: f64,
    step_path: f64,
    step_damping: f64,
    shape_path: f64,
    rank_one: f64,
    rank_many: f64,
    /// The expected length of a standard normal vector.
    usual_length: f64,
}

impl Rates {
    fn new(dimensions: usize, samples: usize) -> Self {
        let n = dimensions as f64;
        let weights =
            DVector::from_fn(samples / 2, |rank, _| ((samples as f64 + 1.0) / 2.0 / (rank as f64 + 1.0)).ln());
        let weights = &weights / weights.sum();
        let parents = 1.0 / weights.norm_squared();
        let (step_path, rank_one) = ((parents + 2.0) / (n + parents + 5.0), 2.0 / ((n + 1.3).powi(2) + parents));
        Self {
            weights,
            parents,
            step_path,
            step_damping: 1.0 + 2.0 * (((parents - 1.0) / (n + 1.0)).sqrt() - 1.0).max(0.0) + step_path,
            shape_path: (4.0 + parents / n) / (n + 4.0 + 2.0 * parents / n),
            rank_one,
            rank_many: (2.0 * (parents - 2.0 + 1.0 / parents) / ((n + 2.0).powi(2) + parents)).min(1.0 - rank_one),
            usual_length: n.sqrt() * (1.0 - 1.0 / (4.0 * n) + 1.0 / (21.0 * n * n)),
        }
    }
}

impl State {
    pub(super) fn new(settings: Settings, first: Population, context: &mut Context) -> Self {
        let (n, best) = (first.dimensions, first.member(first.best()));
        Self {
            generation: 0,
            mean: DVector::from_fn(n, |axis, _| context.bounds.share(axis, best[axis])),
            step: settings.step,
            covariance: DMatrix::identity(n, n),
            axes: DMatrix::identity(n, n),
            lengths: DVector::repeat(n, 1.0),
            step_path: DVector::zeros(n),
            shape_path: DVector::zeros(n),
            draws: DMatrix::zeros(n, first.size()),
            population: first,
        }
    }

    /// Standard normal columns, given the covariance.
    fn shaped(&self, mut draws: DMatrix<f64>) -> DMatrix<f64> {
        draws.column_iter_mut().for_each(|mut draw| draw.component_mul_assign(&self.lengths));
        &self.axes * draws
    }

    /// Keeps the covariance of unit size and short of singular, so that a run of any length stays finite.
    fn decompose(&mut self) {
        let Some(eigen) = self.covariance.clone().try_symmetric_eigen(f64::EPSILON, 1000 * self.mean.len()) else {
            return;
        };
        let largest = eigen.eigenvalues.max().max(f64::MIN_POSITIVE);
        self.lengths = eigen.eigenvalues.map(|value| (value / largest).max(1e-20).sqrt());
        self.axes = eigen.eigenvectors;
        self.covariance /= largest;
        self.shape_path /= largest.sqrt();
        self.step *= largest.sqrt();
    }
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, Context { bounds, random, .. }: &mut Context) {
        self.draws.iter_mut().for_each(|draw| *draw = normal(random));
        for offset in self.shaped(self.draws.clone()).column_iter() {
            points.extend((0..offset.len()).map(|axis| {
                let share = self.mean[axis] + self.step * offset[axis];
                bounds.at(
                    axis,
                    if (0.0..=1.0).contains(&share) { share } else { 1.0 - (share.rem_euclid(2.0) - 1.0).abs() },
                )
            }));
        }
    }

    fn tell(&mut self, trials: &Population, _: &mut Context) -> bool {
        let (n, rates) = (trials.dimensions as f64, Rates::new(trials.dimensions, trials.size()));
        let mut order: Vec<_> = (0..trials.size()).collect();
        order.sort_by(|&a, &b| trials.costs[a].total_cmp(&trials.costs[b]));
        let chosen = self.draws.select_columns(&order[..rates.weights.len()]);
        let whitened_shift = &self.axes * (&chosen * &rates.weights);
        let mut offsets = self.shaped(chosen);
        let shift = &offsets * &rates.weights;
        self.mean += self.step * &shift;
        self.generation = self.generation.saturating_add(1);

        let gain = |rate: f64| (rate * (2.0 - rate) * rates.parents).sqrt();
        self.step_path.axpy(gain(rates.step_path), &whitened_shift, 1.0 - rates.step_path);
        let travel = self.step_path.norm() / rates.usual_length;
        // While the step is growing fast, the path would stretch the covariance as well.
        let warmed_up = (1.0 - (1.0 - rates.step_path).powi(self.generation).powi(2)).sqrt();
        let is_steady = travel / warmed_up < 1.4 + 2.0 / (n + 1.0);
        self.shape_path.axpy(if is_steady { gain(rates.shape_path) } else { 0.0 }, &shift, 1.0 - rates.shape_path);

        let withheld = if is_steady { 0.0 } else { rates.shape_path * (2.0 - rates.shape_path) };
        let kept = 1.0 - rates.rank_one * (1.0 - withheld) - rates.rank_many;
        offsets.column_iter_mut().zip(&rates.weights).for_each(|(mut offset, weight)| offset *= weight.sqrt());
        self.covariance.gemm(rates.rank_many, &offsets, &offsets.transpose(), kept);
        self.covariance.ger(rates.rank_one, &self.shape_path, &self.shape_path, 1.0);
        self.step *= (rates.step_path / rates.step_damping * (travel - 1.0)).exp();

        // The covariance changes slowly, so its decomposition can wait.
        let wait = (1.0 / (2.0 * n * (rates.rank_one + rates.rank_many))).max(1.0) as i32;
        if self.generation % wait == 0 {
            self.decompose();
        }
        // Past one box the mirrored samples are already uniform.
        self.step = self.step.clamp(1e-200, 1.0);
        self.population.clone_from(trials);
        true
    }

    fn population(&self) -> &Population {
        &self.population
    }

    fn only_compares(&self) -> bool {
        false
    }
}

//! The likelihood of a run's errors as autoregressive noise, with that noise's level, order and colour integrated out.
//!
//! Each output's noise starts from rest in each record, and passes over missing samples. Its variance has a prior
//! that is even in the logarithm, its coefficients a normal one, and each order is half as likely as the one before.

use std::f64::consts::{LN_2, PI, TAU};

use freerun_search::{Objective, Stopped, log_sum};

use crate::cost::Evaluator;

/// One output's noise, in the units of its weighted residuals.
#[derive(Clone, Copy, Debug)]
pub struct Noise {
    pub samples: f64,
    /// The coefficients' prior precision, times the variance. About the variance itself gives them a standard deviation of one.
    pub ridge: f64,
    /// The least variance that rounding allows.
    pub floor: f64,
    pub known_variance: Option<f64>,
}

/// Its system has the loss `Loss::Coloured(lags)`.
pub struct Likelihood<'a> {
    pub evaluator: &'a Evaluator<'a>,
    pub noises: &'a [Noise],
    pub lags: usize,
}

impl Objective for Likelihood<'_> {
    /// Minus the log likelihood, but for a constant that only the counts of samples decide.
    fn costs(&self, points: &[f64], _: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        let (size, fits) = (self.lags + 1, self.noise_fits(points)?);
        let cost = |own: &[f64]| -own.chunks(size * (size + 1)).map(|fit| log_sum(&fit[..size])).sum::<f64>();
        Ok(fits.chunks(self.noises.len() * size * (size + 1)).map(cost).collect())
    }
}

impl Likelihood<'_> {
    /// For each point and output: each order's log probability, then the lower Cholesky factor of the products
    /// of the errors at lags 1, 2, ... and last 0.
    pub fn noise_fits(&self, points: &[f64]) -> Result<Vec<f64>, Stopped> {
        let (problem, size, sums) = (self.evaluator.problem, self.lags + 1, 2 * self.lags + 1);
        self.evaluator.in_tasks(points, |_, points| {
            let count = points.len() / problem.dimensions();
            let mut fits = vec![0.0; count * self.noises.len() * size * (size + 1)];
            let (mut totals, mut tails) = (vec![0.0; count], vec![0.0; count * self.noises.len() * sums]);
            for part in &problem.parts {
                self.evaluator.add_costs(part, points, &vec![f64::INFINITY; count], &mut totals, &mut tails)?;
                for (fit, tail) in fits.chunks_mut(size * (size + 1)).zip(tails.chunks(sums)) {
                    add_products(&tail[..size], &tail[size..], &mut fit[size..]);
                }
            }
            for (place, fit) in fits.chunks_mut(size * (size + 1)).enumerate() {
                let (orders, products) = fit.split_at_mut(size);
                let is_finite = totals[place / self.noises.len()].is_finite();
                self.noises[place % self.noises.len()].score_orders(products, orders);
                orders.iter_mut().filter(|log| !is_finite || log.is_nan()).for_each(|log| *log = f64::NEG_INFINITY);
            }
            Ok(fits)
        })
    }
}

/// A lagged copy of the errors lacks their last few, which `latest` holds, newest first.
fn add_products(sums: &[f64], latest: &[f64], products: &mut [f64]) {
    let size = sums.len();
    for (row, column) in (0..size).flat_map(|row| (0..=row).map(move |column| (row, column))) {
        let (a, b) = ((row + 1) % size, (column + 1) % size);
        let lacking: f64 = (0..a.min(b)).map(|back| latest[back] * latest[back + a.abs_diff(b)]).sum();
        products[row * size + column] += sums[a.abs_diff(b)] - lacking;
    }
}

impl Noise {
    /// Factorises the products in place. Each leading block is a lower order's, so one pass serves them all.
    fn score_orders(&self, products: &mut [f64], orders: &mut [f64]) {
        let (size, last) = (orders.len(), orders.len() - 1);
        let (floor, mut log_prior) = (self.floor * self.samples, 0.0);
        for order in 0..size {
            let left = products[size * size - 1].max(0.0) + floor;
            orders[order] = log_prior - LN_2 * f64::from(order < last)
                + match self.known_variance {
                    Some(variance) => -0.5 * (self.samples * (TAU * variance).ln() + left / variance),
                    None => -0.5 * self.samples * (PI * left).ln(),
                };
            let pivot = if order < last { products[order * size + order] + self.ridge } else { left }.sqrt();
            products[order * size + order] = pivot;
            log_prior += 0.5 * self.ridge.ln() - pivot.ln() - LN_2;
            for row in order + 1..size {
                products[row * size + order] /= pivot;
                for column in order + 1..=row {
                    products[row * size + column] -= products[row * size + order] * products[column * size + order];
                }
            }
        }
    }
}

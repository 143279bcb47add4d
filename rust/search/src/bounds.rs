//! The box that a search stays within.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use crate::Random;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
}

impl Bounds {
    /// The same range in every dimension.
    pub fn cube(dimensions: usize, lower: f64, upper: f64) -> Self {
        Self { lower: vec![lower; dimensions], upper: vec![upper; dimensions] }
    }

    pub fn dimensions(&self) -> usize {
        self.lower.len()
    }

    #[inline]
    pub(crate) fn width(&self, axis: usize) -> f64 {
        self.upper[axis] - self.lower[axis]
    }

    /// A coordinate as a share of the way across the box.
    #[inline]
    pub(crate) fn share(&self, axis: usize, x: f64) -> f64 {
        (x - self.lower[axis]) / self.width(axis)
    }

    /// The coordinate at a share of the way across the box.
    #[inline]
    pub(crate) fn at(&self, axis: usize, share: f64) -> f64 {
        (self.lower[axis] + share * self.width(axis)).max(self.lower[axis]).min(self.upper[axis])
    }

    /// Appends a uniformly random point.
    pub(crate) fn sample(&self, random: &mut Random, points: &mut Vec<f64>) {
        points.extend((0..self.dimensions()).map(|axis| self.at(axis, random.random())));
    }

    /// Moves each stray coordinate to the bound that it crossed.
    pub(crate) fn pin(&self, point: &mut [f64]) {
        for ((x, &lower), &upper) in point.iter_mut().zip(&self.lower).zip(&self.upper) {
            *x = x.max(lower).min(upper);
        }
    }

    /// Moves each stray coordinate to halfway between the bound that it crossed and the parent's.
    pub(crate) fn pull_back(&self, point: &mut [f64], parent: &[f64]) {
        for (((x, &lower), &upper), parent) in point.iter_mut().zip(&self.lower).zip(&self.upper).zip(parent) {
            let pinned = x.max(lower).min(upper);
            *x = if pinned == *x { pinned } else { 0.5 * (pinned + parent) };
        }
    }
}

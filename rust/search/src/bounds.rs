//! The box that a search stays within.

use rand::RngExt;

use crate::Random;

#[derive(Clone, Debug)]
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

    /// Appends a uniformly random point.
    pub(crate) fn sample(&self, random: &mut Random, points: &mut Vec<f64>) {
        let ranges = self.lower.iter().zip(&self.upper);
        points.extend(ranges.map(|(lower, upper)| lower + (upper - lower) * random.random::<f64>()));
    }

    /// Moves each stray coordinate to the bound that it crossed.
    pub(crate) fn pin(&self, point: &mut [f64]) {
        for ((x, &lower), &upper) in point.iter_mut().zip(&self.lower).zip(&self.upper) {
            *x = x.max(lower).min(upper);
        }
    }

    /// Moves each stray coordinate to halfway between the bound that it crossed and the parent's.
    pub(crate) fn pull_back(&self, point: &mut [f64], parent: &[f64]) {
        for (((x, &lower), &upper), parent) in point.iter_mut().zip(&self.lower).zip(&self.upper).zip(parent)
        {
            let pinned = x.max(lower).min(upper);
            *x = if pinned == *x { pinned } else { 0.5 * (pinned + parent) };
        }
    }
}

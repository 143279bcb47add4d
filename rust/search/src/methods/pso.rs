//! Particle swarm (Kennedy and Eberhart 1995), with an inertia that falls along a sigmoid.

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::{Context, Optimizer};
use crate::Population;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// At the start, and at the end.
    pub inertia: (f64, f64),
    /// The share of the run at which the inertia is halfway between them.
    pub midpoint: f64,
    /// The pulls towards a particle's own best and the swarm's: `c1` and `c2`.
    pub cognitive: f64,
    pub social: f64,
    /// The longest move in a generation, as a share of each range.
    pub speed_limit: f64,
}

impl Settings {
    /// The sigmoid's slope is a hundredth of the number of generations.
    fn inertia_at(&self, progress: f64, generations: usize) -> f64 {
        let ((first, last), generations) = (self.inertia, generations as f64);
        last + (first - last) / (1.0 + (generations / 100.0 * generations * (progress - self.midpoint)).exp())
    }
}

#[derive(Serialize, Deserialize)]
pub struct State {
    settings: Settings,
    /// Each particle's best place so far.
    bests: Population,
    positions: Vec<f64>,
    velocities: Vec<f64>,
}

impl State {
    pub(super) fn new(settings: Settings, first: Population, _: &mut Context) -> Self {
        Self { settings, positions: first.points.clone(), velocities: vec![0.0; first.points.len()], bests: first }
    }
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, Context { bounds, random, progress, generations }: &mut Context) {
        let Settings { cognitive, social, speed_limit, .. } = self.settings;
        let (inertia, leader) =
            (self.settings.inertia_at(*progress, *generations), self.bests.member(self.bests.best()));
        let coordinates = self.positions.iter_mut().zip(&mut self.velocities).zip(&self.bests.points);
        for (((x, velocity), own), axis) in coordinates.zip((0..leader.len()).cycle()) {
            let pull =
                cognitive * random.random::<f64>() * (own - *x) + social * random.random::<f64>() * (leader[axis] - *x);
            let limit = speed_limit * bounds.width(axis);
            let moved = *x + (inertia * *velocity + pull).max(-limit).min(limit);
            let inside = moved.max(bounds.lower[axis]).min(bounds.upper[axis]);
            // A particle stops at a wall, or its momentum would hold it there.
            (*velocity, *x) = (if inside == moved { moved - *x } else { 0.0 }, inside);
        }
        points.extend_from_slice(&self.positions);
    }

    fn tell(&mut self, trials: &Population, _: &mut Context) -> bool {
        self.bests.adopt_better(trials);
        true
    }

    fn population(&self) -> &Population {
        &self.bests
    }

    fn only_compares(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_inertia_falls_through_its_midpoint_without_overflow() {
        let settings =
            super::Settings { inertia: (0.9, 0.4), midpoint: 0.5, cognitive: 2.0, social: 2.0, speed_limit: 0.2 };
        assert_eq!([0.0, 0.5, 1.0].map(|progress| settings.inertia_at(progress, 1500)), [0.9, 0.65, 0.4]);
        assert!((settings.inertia_at(0.51, 100) - (0.4 + 0.5 / (1.0 + 1f64.exp()))).abs() < 1e-12);
    }
}

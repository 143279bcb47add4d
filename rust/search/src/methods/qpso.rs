//! Quantum-behaved particle swarm (Sun, Xu and Feng 2004), in its mean-best form.

use rand::RngExt;
use rand_distr::Exp1;
use serde::{Deserialize, Serialize};

use super::{Context, Optimizer};
use crate::Population;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The contraction-expansion coefficient `beta` at the start, and at the end.
    pub contraction: (f64, f64),
}

#[derive(Serialize, Deserialize)]
pub struct State {
    settings: Settings,
    /// Each particle's best place so far.
    bests: Population,
    positions: Vec<f64>,
}

impl State {
    pub(super) fn new(settings: Settings, first: Population, _: &mut Context) -> Self {
        Self { settings, positions: first.points.clone(), bests: first }
    }
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, Context { bounds, random, progress, .. }: &mut Context) {
        let ((first, last), bests) = (self.settings.contraction, &self.bests);
        let (beta, leader) = (first + (last - first) * *progress, bests.member(bests.best()));
        let along = |axis: usize| bests.points[axis..].iter().step_by(bests.dimensions);
        let mean: Vec<_> = (0..bests.dimensions).map(|axis| along(axis).sum::<f64>() / bests.size() as f64).collect();
        for (position, own) in self.positions.chunks_mut(bests.dimensions).zip(bests.points.chunks(bests.dimensions)) {
            for (axis, x) in position.iter_mut().enumerate() {
                // One draw gives both the attractor's blend and the side of it to land on.
                let signed_blend = 2.0 * random.random::<f64>() - 1.0;
                let attractor = leader[axis] + signed_blend.abs() * (own[axis] - leader[axis]);
                let distance = beta * (mean[axis] - *x).abs() * random.sample::<f64, _>(Exp1);
                *x = attractor + distance.copysign(signed_blend);
            }
            bounds.pull_back(position, own);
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

//! JADE (Zhang and Sanderson 2009): differential evolution whose two rates follow the successful ones.

use serde::{Deserialize, Serialize};

use super::differential::Rates;
use super::pbest::{Pool, lehmer_mean};
use super::{Context, Optimizer};
use crate::Population;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The share of the population that trials head for: the paper's `p`.
    pub greediness: f64,
    /// How fast the mean rates move: the paper's `c`.
    pub adaptation: f64,
    /// Whether beaten parents are kept as a source of differences.
    pub archive: bool,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    settings: Settings,
    pool: Pool,
    mean: Rates,
}

impl State {
    pub(super) fn new(settings: Settings, first: Population, _: &mut Context) -> Self {
        Self { settings, pool: Pool::new(first), mean: Rates::MIDDLING }
    }
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, context: &mut Context) {
        let leaders = (self.settings.greediness * self.population().size() as f64 - 1e-9).ceil() as usize;
        self.pool.ask(leaders, |random| self.mean.draw_around(random), points, context);
    }

    fn tell(&mut self, trials: &Population, context: &mut Context) -> bool {
        let successes = self.pool.select(trials, false);
        self.pool.trim_archive(if self.settings.archive { trials.size() } else { 0 }, context.random);
        if !successes.is_empty() {
            let crossover = successes.iter().map(|(rates, _)| rates.crossover).sum::<f64>() / successes.len() as f64;
            let scale = lehmer_mean(successes.iter().map(|(rates, _)| (rates.scale, 1.0)));
            self.mean.crossover += self.settings.adaptation * (crossover - self.mean.crossover);
            self.mean.scale += self.settings.adaptation * (scale - self.mean.scale);
        }
        true
    }

    fn population(&self) -> &Population {
        &self.pool.population
    }

    fn only_compares(&self) -> bool {
        true
    }
}

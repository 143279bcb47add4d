//! Differential evolution (Storn and Price 1997), with fixed rates and one strategy.

use serde::{Deserialize, Serialize};

use super::differential::{Rates, Strategy};
use super::{Context, Optimizer};
use crate::Population;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub strategy: Strategy,
    pub scale: f64,
    pub crossover: f64,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    settings: Settings,
    population: Population,
}

impl State {
    pub(super) fn new(settings: Settings, population: Population, _: &mut Context) -> Self {
        Self { settings, population }
    }
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, context: &mut Context) {
        let (Settings { strategy, scale, crossover }, best) = (self.settings.clone(), self.population.best());
        for target in 0..self.population.size() {
            strategy.trial(&self.population, [target, best], Rates { scale, crossover }, points, context);
        }
    }

    fn tell(&mut self, trials: &Population, _: &mut Context) -> bool {
        for index in 0..trials.size() {
            if trials.costs[index] <= self.population.costs[index] {
                self.population.adopt(index, trials);
            }
        }
        true
    }

    fn population(&self) -> &Population {
        &self.population
    }

    fn only_compares(&self) -> bool {
        true
    }
}

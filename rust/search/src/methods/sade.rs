//! Self-adaptive differential evolution, as in section 4.2 of Worden et al. 2018.
//!
//! It learns which of four strategies to use, and the means of both rates.

use std::collections::VecDeque;

use rand::RngExt;
use serde::{Deserialize, Serialize};

use super::differential::{Rates, Strategy, normal};
use super::{Context, Optimizer};
use crate::{Population, Random};

const STRATEGIES: [Strategy; 4] =
    [Strategy::Rand1, Strategy::CurrentToBest2, Strategy::Rand2, Strategy::CurrentToRand1];
/// Added to each success rate, so that no strategy dies out.
const LEAST_WEIGHT: f64 = 0.01;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The generations over which each strategy's successes are counted.
    pub learning_period: usize,
    /// The generations for which a member keeps its rates.
    pub redraw_period: usize,
    /// The generations after which the mean rates become those of the successful trials.
    pub adaptation_period: usize,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Tally {
    survived: usize,
    tried: usize,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    settings: Settings,
    population: Population,
    generation: usize,
    /// Each member's rates, and the strategy of its trial.
    rates: Vec<Rates>,
    strategies: Vec<usize>,
    mean: Rates,
    successful: Vec<Rates>,
    /// Each strategy's tally, for each generation in the learning period.
    window: VecDeque<[Tally; 4]>,
}

impl State {
    pub(super) fn new(settings: Settings, population: Population, _: &mut Context) -> Self {
        let (rates, strategies, successful, window) = Default::default();
        Self { settings, population, generation: 0, rates, strategies, mean: Rates::MIDDLING, successful, window }
    }

    /// The paper's eq. 27, once the learning period is over.
    fn weights(&self) -> [f64; 4] {
        std::array::from_fn(|strategy| {
            let total =
                |count: fn(&Tally) -> usize| self.window.iter().map(|all| count(&all[strategy])).sum::<usize>() as f64;
            let has_learnt = self.window.len() == self.settings.learning_period;
            if has_learnt {
                total(|tally| tally.survived) / total(|tally| tally.tried).max(1.0) + LEAST_WEIGHT
            } else {
                1.0
            }
        })
    }
}

fn draw_around(mean: Rates, random: &mut Random) -> Rates {
    let mut scales = std::iter::repeat_with(|| mean.scale + 0.3 * normal(random));
    let scale = scales.find(|scale| *scale > 0.0 && *scale <= 2.0).unwrap_or(mean.scale);
    Rates { scale, crossover: (mean.crossover + 0.1 * normal(random)).clamp(0.0, 1.0) }
}

fn roulette(weights: &[f64], random: &mut Random) -> usize {
    let mut left = random.random::<f64>() * weights.iter().sum::<f64>();
    let lands_on = |weight: &f64| {
        left -= weight;
        left < 0.0
    };
    weights.iter().position(lands_on).unwrap_or(weights.len() - 1)
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, context: &mut Context) {
        let (size, best, weights) = (self.population.size(), self.population.best(), self.weights());
        if self.generation.is_multiple_of(self.settings.redraw_period) {
            self.rates = (0..size).map(|_| draw_around(self.mean, context.random)).collect();
        }
        self.strategies = (0..size).map(|_| roulette(&weights, context.random)).collect();
        for (target, (&strategy, &rates)) in self.strategies.iter().zip(&self.rates).enumerate() {
            STRATEGIES[strategy].trial(&self.population, [target, best], rates, points, context);
        }
    }

    fn tell(&mut self, trials: &Population, _: &mut Context) -> bool {
        let mut tallies = [Tally::default(); 4];
        for (index, &strategy) in self.strategies.iter().enumerate() {
            tallies[strategy].tried += 1;
            if trials.costs[index] <= self.population.costs[index] {
                self.population.adopt(index, trials);
                tallies[strategy].survived += 1;
                self.successful.push(self.rates[index]);
            }
        }
        self.window.push_back(tallies);
        if self.window.len() > self.settings.learning_period {
            self.window.pop_front();
        }
        self.generation += 1;
        if self.generation.is_multiple_of(self.settings.adaptation_period) && !self.successful.is_empty() {
            let mean =
                |rate: fn(&Rates) -> f64| self.successful.iter().map(rate).sum::<f64>() / self.successful.len() as f64;
            self.mean = Rates { scale: mean(|rates| rates.scale), crossover: mean(|rates| rates.crossover) };
            self.successful.clear();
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

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::Bounds;

    #[test]
    fn only_the_strategy_that_succeeds_gains_weight() {
        let (bounds, random) = (&Bounds::cube(1, 0.0, 1.0), &mut Random::seed_from_u64(0));
        let context = &mut Context { bounds, random, progress: 0.0, generations: 10 };
        let first = Population { dimensions: 1, points: vec![0.5; 40], costs: vec![1.0; 40] };
        let mut state =
            State::new(Settings { learning_period: 3, redraw_period: 5, adaptation_period: 25 }, first, context);
        for _ in 0..3 {
            assert_eq!(state.weights(), [1.0; 4]);
            let mut points = Vec::new();
            state.ask(&mut points, context);
            let costs = state.strategies.iter().map(|&strategy| if strategy == 2 { 0.0 } else { 2.0 }).collect();
            state.tell(&Population { dimensions: 1, points, costs }, context);
        }
        assert_eq!(state.weights(), [0.01, 0.01, 1.01, 0.01]);
    }
}

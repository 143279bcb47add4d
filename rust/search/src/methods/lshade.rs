//! L-SHADE (Tanabe and Fukunaga 2014): JADE with a memory of good rates, and a population that shrinks.

use serde::{Deserialize, Serialize};

use super::differential::{Rates, other_than};
use super::pbest::{Pool, lehmer_mean};
use super::{Context, Optimizer};
use crate::Population;

const LAST_SIZE: f64 = 4.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The share of the population that trials head for: the paper's `p`.
    pub greediness: f64,
    /// How many pairs of rates are remembered: the paper's `H`.
    pub memory: usize,
    /// The archive's size, in populations.
    pub archive: f64,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    settings: Settings,
    pool: Pool,
    first_size: usize,
    /// A crossover of minus infinity is the paper's terminal mark: every draw around it is zero.
    memory: Vec<Rates>,
    next_to_write: usize,
}

impl State {
    pub(super) fn new(settings: Settings, first: Population, _: &mut Context) -> Self {
        let memory = vec![Rates::MIDDLING; settings.memory];
        Self { settings, first_size: first.size(), pool: Pool::new(first), memory, next_to_write: 0 }
    }

    fn remember(&mut self, successes: &[(Rates, f64)]) {
        // Beating a failed parent is an infinite gain, which counts as much as the greatest real one.
        let finite_gains = successes.iter().map(|(_, gain)| *gain).filter(|gain| gain.is_finite());
        let greatest = finite_gains.reduce(f64::max).unwrap_or(1.0);
        let weighted = |rate: fn(&Rates) -> f64| {
            lehmer_mean(successes.iter().map(move |(rates, gain)| (rate(rates), (gain / greatest).min(1.0))))
        };
        // A terminal entry recovers if other entries' crossovers succeed.
        let crossover = Some(weighted(|rates| rates.crossover)).filter(|mean| *mean > 0.0);
        self.memory[self.next_to_write] =
            Rates { scale: weighted(|rates| rates.scale), crossover: crossover.unwrap_or(f64::NEG_INFINITY) };
        self.next_to_write = (self.next_to_write + 1) % self.memory.len();
    }
}

impl Optimizer for State {
    fn ask(&mut self, points: &mut Vec<f64>, context: &mut Context) {
        let leaders = ((self.settings.greediness * self.population().size() as f64).round() as usize).max(2);
        let memory = &self.memory;
        self.pool.ask(
            leaders,
            |random| memory[other_than(&[], memory.len(), random)].draw_around(random),
            points,
            context,
        );
    }

    fn tell(&mut self, trials: &Population, context: &mut Context) -> bool {
        let successes = self.pool.select(trials, true);
        if !successes.is_empty() {
            self.remember(&successes);
        }
        let size = (self.first_size as f64 + (LAST_SIZE - self.first_size as f64) * context.progress).round();
        if (size as usize) < trials.size() {
            self.pool.population.shrink_to(size as usize);
        }
        self.pool.trim_archive((self.settings.archive * size).round() as usize, context.random);
        true
    }

    fn population(&self) -> &Population {
        &self.pool.population
    }

    fn only_compares(&self) -> bool {
        true
    }
}

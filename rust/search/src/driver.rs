//! The one loop that every optimiser runs in: ask, evaluate, tell, record, stop.

use rand::SeedableRng;

use crate::methods::{Context, Method, Optimizer};
use crate::{Bounds, Objective, Population, Random, Stopped};

/// When a run ends.
#[derive(Clone, Debug)]
pub struct Stopping {
    pub generations: usize,
    /// The run has converged once its mean cost is within this share of its best.
    pub tolerance: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Converged,
    Generations,
}

/// One optimiser's search, and what it has found so far.
pub struct Run {
    random: Random,
    /// Absent until the first population has been evaluated.
    optimizer: Option<Box<dyn Optimizer>>,
    /// Asked for and not yet told. They outlast an interruption, so that carrying on changes nothing.
    trials: Population,
    pub best_point: Vec<f64>,
    pub best_cost: f64,
    /// The best cost so far and the population's mean, from the first population on.
    pub history: Vec<[f64; 2]>,
    pub evaluations: usize,
    pub failures: usize,
    pub status: Status,
}

pub struct Search {
    method: Method,
    bounds: Bounds,
    stopping: Stopping,
    run: Run,
}

impl Search {
    /// The first members are `guesses`, given end to end, and the rest are random.
    pub fn new(method: Method, bounds: Bounds, stopping: Stopping, guesses: &[f64], seed: u64) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let dimensions = bounds.dimensions();
        let mut points = Vec::new();
        (0..method.population()).for_each(|_| bounds.sample(&mut random, &mut points));
        points.iter_mut().zip(guesses).for_each(|(x, guess)| *x = *guess);
        let run = Run {
            random,
            optimizer: None,
            best_point: points[..dimensions].to_vec(),
            best_cost: f64::INFINITY,
            trials: Population { dimensions, points, costs: Vec::new() },
            history: Vec::new(),
            evaluations: 0,
            failures: 0,
            status: Status::Running,
        };
        Self { method, bounds, stopping, run }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Takes one generation, and says whether there are more to come.
    pub fn advance(&mut self, objective: &dyn Objective) -> Result<bool, Stopped> {
        let Self { method, bounds, stopping, run } = self;
        if run.status != Status::Running {
            return Ok(false);
        }
        run.trials.costs = objective.costs(&run.trials.points, None)?;
        run.count_trials();
        let context = &mut Context { bounds, random: &mut run.random };
        let optimizer = match &mut run.optimizer {
            Some(optimizer) => {
                optimizer.tell(&run.trials, context);
                optimizer
            }
            empty => empty.insert(method.start(run.trials.clone())),
        };
        let mean = optimizer.population().mean_cost();
        run.history.push([run.best_cost, mean]);

        let none_failed = optimizer.population().costs.iter().all(|cost| cost.is_finite());
        let is_close = |tolerance: f64| mean - run.best_cost <= tolerance * run.best_cost.abs();
        if none_failed && stopping.tolerance.is_some_and(is_close) {
            run.status = Status::Converged;
        } else if run.history.len() > stopping.generations {
            run.status = Status::Generations;
        } else {
            run.trials.points.clear();
            optimizer.ask(&mut run.trials.points, context);
        }
        Ok(run.status == Status::Running)
    }
}

impl Run {
    fn count_trials(&mut self) {
        self.evaluations += self.trials.size();
        for cost in self.trials.costs.iter_mut().filter(|cost| !cost.is_finite()) {
            *cost = f64::INFINITY;
            self.failures += 1;
        }
        let best = self.trials.best();
        if self.trials.costs[best] < self.best_cost {
            self.best_cost = self.trials.costs[best];
            self.best_point.copy_from_slice(self.trials.member(best));
        }
    }
}

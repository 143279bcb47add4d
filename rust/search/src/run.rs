//! One optimiser's run: what it has found, and when it ends.

use rand::SeedableRng;
use serde::{Deserialize, Serialize};

use crate::methods::{Context, Method, State};
use crate::{Bounds, Population, Random};

/// A population that spans less than this share of every range has nowhere left to go.
const COLLAPSED: f64 = 1e-11;
/// Equal costs may be only a plateau, so they must also have stayed put for this many generations.
const SETTLING: usize = 10;

/// When a run ends. Schedules, such as a swarm's inertia, run over whichever limit comes first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stopping {
    pub generations: Option<usize>,
    /// Never exceeded, once the first population is within it.
    pub evaluations: Option<usize>,
    /// If given, a run has converged once its mean cost is within this share of its best, or it has collapsed.
    pub tolerance: Option<f64>,
    /// If given, a run has stalled once this many generations gain less than the tolerance.
    pub patience: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    Running,
    Converged,
    Stalled,
    Generations,
    Evaluations,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    random: Random,
    /// Absent until the first population has been evaluated.
    state: Option<State>,
    /// Asked for, and not yet told.
    trials: Population,
    first_size: usize,
    pub best_point: Vec<f64>,
    pub best_cost: f64,
    /// The best cost so far and the population's mean, from the first population on.
    pub history: Vec<[f64; 2]>,
    pub evaluations: usize,
    pub failures: usize,
    pub status: Status,
}

impl Run {
    pub(crate) fn new(size: usize, bounds: &Bounds, guesses: &[f64], seed: u64, stream: u64) -> Self {
        let mut random = Random::seed_from_u64(seed);
        random.set_stream(stream);
        let (dimensions, mut points) = (bounds.dimensions(), Vec::new());
        (0..size).for_each(|_| bounds.sample(&mut random, &mut points));
        points.iter_mut().zip(guesses).for_each(|(x, guess)| *x = *guess);
        Self {
            random,
            state: None,
            best_point: points[..dimensions].to_vec(),
            best_cost: f64::INFINITY,
            trials: Population { dimensions, points, costs: Vec::new() },
            first_size: size,
            history: Vec::new(),
            evaluations: 0,
            failures: 0,
            status: Status::Running,
        }
    }

    /// The members that the optimiser keeps. None of their costs is from an abandoned evaluation.
    pub fn population(&self) -> Option<&Population> {
        self.state.as_ref().map(|state| state.optimizer().population())
    }

    /// The share of its generations or evaluations that the run has used.
    pub(crate) fn progress(&self, stopping: &Stopping) -> f64 {
        let share = |used: usize, limit: Option<usize>| limit.map_or(0.0, |limit| used as f64 / limit as f64);
        share(self.history.len(), stopping.generations).max(share(self.evaluations, stopping.evaluations)).min(1.0)
    }

    pub(crate) fn trial_points(&self) -> &[f64] {
        &self.trials.points
    }

    /// For each trial, a cost above which its exact value makes no difference.
    pub(crate) fn ceilings(&self) -> Option<&[f64]> {
        let optimizer = self.state.as_ref()?.optimizer();
        optimizer.only_compares().then(|| &optimizer.population().costs[..])
    }

    /// Takes the trials' costs, and either stops or asks for the next.
    pub(crate) fn tell(&mut self, costs: &[f64], method: &Method, bounds: &Bounds, stopping: &Stopping) {
        self.count(costs);
        let by_budget = stopping.evaluations.map(|evaluations| evaluations / self.first_size);
        let generations = stopping.generations.into_iter().chain(by_budget).min().unwrap_or(usize::MAX);
        let mut context = Context { bounds, progress: self.progress(stopping), generations, random: &mut self.random };
        let (state, generation_is_over) = match &mut self.state {
            Some(state) => {
                let is_over = state.optimizer_mut().tell(&self.trials, &mut context);
                (state, is_over)
            }
            empty => (empty.insert(method.start(self.trials.clone(), &mut context)), true),
        };
        if generation_is_over {
            self.history.push([self.best_cost, state.optimizer().population().mean_cost()]);
            self.status = self.judge(bounds, stopping);
        }

        let mut context = Context { bounds, progress: self.progress(stopping), generations, random: &mut self.random };
        if let (Status::Running, Some(state)) = (self.status, &mut self.state) {
            self.trials.points.clear();
            state.optimizer_mut().ask(&mut self.trials.points, &mut context);
            let after = self.evaluations + self.trials.points.len() / bounds.dimensions();
            if stopping.evaluations.is_some_and(|budget| after > budget) {
                self.status = Status::Evaluations;
            }
        }
    }

    fn count(&mut self, costs: &[f64]) {
        self.evaluations += costs.len();
        self.failures += costs.iter().filter(|cost| !cost.is_finite()).count();
        self.trials.costs.clear();
        self.trials.costs.extend(costs.iter().map(|&cost| if cost.is_finite() { cost } else { f64::INFINITY }));
        let best = self.trials.best();
        if self.trials.costs[best] < self.best_cost {
            self.best_cost = self.trials.costs[best];
            self.best_point.copy_from_slice(self.trials.member(best));
        }
    }

    fn judge(&self, bounds: &Bounds, stopping: &Stopping) -> Status {
        let (Some(state), Some(&[best, mean])) = (&self.state, self.history.last()) else { return Status::Running };
        let population = state.optimizer().population();
        let is_near_best = |cost: f64| cost == best || cost - best <= stopping.tolerance.unwrap_or(0.0) * best.abs();
        let is_still_for =
            |span: usize| self.history.iter().nth_back(span).is_some_and(|&[then, _]| is_near_best(then));
        let has_collapsed = || {
            let near_first =
                |(axis, x): (usize, &f64)| (x - population.points[axis]).abs() <= COLLAPSED * bounds.width(axis);
            population.points.chunks(bounds.dimensions()).all(|member| member.iter().enumerate().all(near_first))
        };
        let is_level =
            || is_near_best(mean) && is_still_for(SETTLING) && population.costs.iter().all(|cost| cost.is_finite());
        if stopping.tolerance.is_some() && (is_level() || has_collapsed()) {
            Status::Converged
        } else if stopping.patience.is_some_and(is_still_for) {
            Status::Stalled
        } else if stopping.generations.is_some_and(|generations| self.history.len() > generations) {
            Status::Generations
        } else {
            Status::Running
        }
    }
}

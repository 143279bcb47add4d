//! The one loop that every optimiser runs in. Independent runs move in step, and are evaluated together.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::methods::Method;
use crate::{Bounds, Objective, Run, Status, Stopped, Stopping};

/// Everything about a search, so that one which is stored and restored goes on to the same answer.
#[derive(Serialize, Deserialize)]
pub struct Search {
    method: Method,
    bounds: Bounds,
    stopping: Stopping,
    runs: Vec<Run>,
}

impl Search {
    /// Each run starts from `guesses`, given end to end, and random points to make up `population`.
    ///
    /// A run depends on the seed and its own number, and not on how many others there are.
    pub fn new(
        method: Method,
        population: usize,
        bounds: Bounds,
        stopping: Stopping,
        guesses: &[f64],
        seed: u64,
        runs: usize,
    ) -> Self {
        let runs = (0..runs as u64).map(|stream| Run::new(population, &bounds, guesses, seed, stream)).collect();
        Self { method, bounds, stopping, runs }
    }

    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// Moves each run into a search of its own, where it goes on as it would have beside the others.
    pub fn split(&mut self) -> Vec<Self> {
        let Self { method, bounds, stopping, runs } = self;
        let alone =
            |run| Self { method: method.clone(), bounds: bounds.clone(), stopping: stopping.clone(), runs: vec![run] };
        runs.drain(..).map(alone).collect()
    }

    /// The share of its generations or evaluations that the slowest unfinished run has used.
    pub fn progress(&self) -> f64 {
        let running = self.runs.iter().filter(|run| run.status == Status::Running);
        running.map(|run| run.progress(&self.stopping)).fold(1.0, f64::min)
    }

    /// Evaluates one batch of trials, and says whether there are more to come.
    ///
    /// If the objective is stopped nothing has changed, and the call can be made again.
    pub fn advance(&mut self, objective: &dyn Objective) -> Result<bool, Stopped> {
        let Self { method, bounds, stopping, runs } = self;
        let mut active: Vec<_> = runs.iter_mut().filter(|run| run.status == Status::Running).collect();
        let costs = match &active[..] {
            [] => return Ok(false),
            [run] => objective.costs(run.trial_points(), run.ceilings())?,
            _ => {
                let points: Vec<_> = active.iter().map(|run| run.trial_points()).collect();
                let ceilings: Option<Vec<_>> = active.iter().map(|run| run.ceilings()).collect();
                objective.costs(&points.concat(), ceilings.map(|ceilings| ceilings.concat()).as_deref())?
            }
        };

        let mut rest = &costs[..];
        let mut answered = Vec::with_capacity(active.len());
        for run in &mut active {
            let (own, others) = rest.split_at(run.trial_points().len() / bounds.dimensions());
            answered.push((run, own));
            rest = others;
        }
        let tell = |(run, costs): &mut (&mut &mut Run, &[f64])| run.tell(costs, method, bounds, stopping);
        // Outside a pool, rayon would start its global one, which hangs in a forked child.
        if answered.len() > 1 && rayon::current_thread_index().is_some() {
            answered.par_iter_mut().for_each(tell);
        } else {
            answered.iter_mut().for_each(tell);
        }
        Ok(runs.iter().any(|run| run.status == Status::Running))
    }
}

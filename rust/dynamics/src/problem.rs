//! The cost of many candidates on many records.

use std::sync::Arc;

use freerun_kernel::{Kernel, Trace};
use freerun_search::{Objective, Stopped};
use rayon::prelude::*;

use crate::cancel::Cancel;
use crate::schedule::{Block, Schedule};
use crate::sensitivity::Slopes;
use crate::system::{Purpose, System, is_finite};

/// Rows are kept between runs up to this many numbers (256 MB), and made afresh beyond it.
const MOST_KEPT: usize = 1 << 25;
/// A task's candidates share each block while it is in the cache. More would push it out.
const MOST_LANES_IN_TASK: usize = 256;
/// Steps times candidates: less than this is done sooner than it is handed to another thread.
pub(crate) const LEAST_WORK_IN_TASK: usize = 4096;

/// How a coordinate of the search maps to the value of an unknown.
#[derive(Clone, Copy, Debug)]
pub enum Axis {
    /// The coordinate is the value.
    Direct,
    /// Zero and one give the two values, with even steps between.
    Linear(f64, f64),
    /// The same with even ratios, for two values of one sign.
    Log(f64, f64),
}

impl Axis {
    pub fn value(self, coordinate: f64) -> f64 {
        match self {
            Self::Direct => coordinate,
            Self::Linear(_, high) | Self::Log(_, high) if coordinate >= 1.0 => high,
            Self::Linear(low, high) => low + (high - low) * coordinate,
            Self::Log(low, high) => low * ((high / low).ln() * coordinate).exp(),
        }
    }

    pub fn coordinate(self, value: f64) -> f64 {
        match self {
            Self::Direct => value,
            Self::Linear(low, high) => (value - low) / (high - low),
            Self::Log(low, high) => (value / low).ln() / (high / low).ln(),
        }
    }

    pub(crate) fn slope(self, coordinate: f64) -> f64 {
        match self {
            Self::Direct => 1.0,
            Self::Linear(low, high) => high - low,
            Self::Log(low, high) => self.value(coordinate) * (high / low).ln(),
        }
    }
}

/// Where a parameter or an initial state gets its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Fixed(f64),
    /// The unknown on this axis.
    Free(usize),
}

/// One record, with the sources of the parameters and then the initial states for its run.
pub struct Part {
    pub schedule: Schedule<'static>,
    pub sources: Vec<Source>,
}

pub struct Problem {
    pub(crate) system: Arc<System>,
    pub(crate) parts: Vec<Part>,
    pub(crate) axes: Vec<Axis>,
}

impl Problem {
    pub fn new(system: Arc<System>, mut parts: Vec<Part>, axes: Vec<Axis>) -> Self {
        let mut room = MOST_KEPT;
        for part in &mut parts {
            if let Some(left) = room.checked_sub(part.schedule.size()) {
                room = left;
                part.schedule.keep_blocks();
            }
        }
        Self { system, parts, axes }
    }

    pub fn dimensions(&self) -> usize {
        self.axes.len()
    }

    /// About how many steps one candidate takes.
    pub fn steps(&self) -> usize {
        self.parts.iter().map(|part| part.schedule.steps()).sum()
    }

    /// About how much work one candidate is.
    pub fn operations(&self) -> usize {
        self.steps().saturating_mul(self.system.operations())
    }

    /// The value of a parameter or an initial state in one record's run.
    pub(crate) fn value(&self, part: &Part, index: usize, coordinate: impl Fn(usize) -> f64) -> f64 {
        let value = match part.sources[index] {
            Source::Fixed(value) => value,
            Source::Free(axis) => self.axes[axis].value(coordinate(axis)),
        };
        self.system.admissible(index, value)
    }
}

/// A problem, as the optimisers see it.
pub struct Evaluator<'a> {
    pub problem: &'a Problem,
    pub slopes: Slopes,
    pub cancel: &'a Cancel,
}

impl Objective for Evaluator<'_> {
    fn costs(&self, points: &[f64], ceilings: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        let (problem, kernel) = (self.problem, self.problem.system.kernel(Purpose::Cost));
        let count = points.len() / problem.dimensions();
        let least = (LEAST_WORK_IN_TASK / problem.steps()).max(1);
        let per_thread = count.div_ceil(threads());
        let lanes = per_thread.max(least).min(MOST_LANES_IN_TASK).next_multiple_of(kernel.width());
        let tasks = in_parallel(count.div_ceil(lanes), |task| {
            let members = task * lanes..count.min((task + 1) * lanes);
            let points = &points[members.start * problem.dimensions()..members.end * problem.dimensions()];
            self.sum_over_parts(kernel, points, ceilings.map(|ceilings| &ceilings[members]))
        });
        Ok(tasks.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }
}

impl Evaluator<'_> {
    /// Adds in the records' order either way, so that a cost does not depend on how the work was shared.
    fn sum_over_parts(&self, kernel: &Kernel, points: &[f64], ceilings: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        let parts = &self.problem.parts;
        let mut totals = vec![0.0; points.len() / self.problem.dimensions()];
        if let Some(ceilings) = ceilings {
            parts.iter().try_for_each(|part| self.add_costs(kernel, part, points, ceilings, &mut totals))?;
            return Ok(totals);
        }
        let unlimited = vec![f64::INFINITY; totals.len()];
        let shares = in_parallel(parts.len(), |part| {
            let mut costs = totals.clone();
            self.add_costs(kernel, &parts[part], points, &unlimited, &mut costs).map(|()| costs)
        });
        for costs in shares {
            totals.iter_mut().zip(costs?).for_each(|(total, cost)| *total += cost);
        }
        Ok(totals)
    }

    /// Runs one record. A candidate gives up its lane when it diverges, or when it passes its ceiling.
    fn add_costs(
        &self,
        kernel: &Kernel,
        part: &Part,
        points: &[f64],
        ceilings: &[f64],
        totals: &mut [f64],
    ) -> Result<(), Stopped> {
        let (dimensions, cost_so_far) = (self.problem.dimensions(), part.sources.len());
        let mut members: Vec<_> =
            (0..totals.len()).filter(|&m| totals[m].is_finite() && totals[m] <= ceilings[m]).collect();
        let mut batch = kernel.batch(members.len());
        for (lane, member) in members.iter().enumerate() {
            for index in 0..part.sources.len() {
                batch.set(lane, index, self.problem.value(part, index, |axis| points[member * dimensions + axis]));
            }
        }
        let (mut spare, mut trace) = (Block::default(), Trace::default());
        for index in 0..part.schedule.blocks() {
            if members.is_empty() {
                break;
            }
            self.cancel.check()?;
            let block = part.schedule.block(index, &mut spare);
            kernel.run(&mut batch, &block.rows, block.steps, &mut trace);
            let is_last = index + 1 == part.schedule.blocks();
            for lane in (0..members.len()).rev() {
                let member = members[lane];
                let total = totals[member] + batch.get(lane, cost_so_far);
                let total = if is_finite(kernel, &batch, lane) { total } else { f64::INFINITY };
                if is_last || total > ceilings[member] || total.is_infinite() {
                    totals[member] = total;
                    members.swap_remove(lane);
                    batch.swap_remove(lane);
                }
            }
        }
        Ok(())
    }
}

/// How many threads share the work: those of the pool that this is called in, or else just the caller.
pub(crate) fn threads() -> usize {
    rayon::current_thread_index().map_or(1, |_| rayon::current_num_threads())
}

/// Never starts rayon's global pool, which would hang in a forked child.
pub(crate) fn in_parallel<T: Send>(tasks: usize, work: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
    match threads() {
        1 => (0..tasks).map(work).collect(),
        _ => (0..tasks).into_par_iter().with_max_len(1).map(work).collect(),
    }
}

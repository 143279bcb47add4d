//! The cost of many candidates on many records.

use std::ops::Range;

use freerun_kernel::Trace;
use freerun_search::{Objective, Stopped};

use crate::cancel::Cancel;
use crate::parallel::{in_parallel, threads};
use crate::problem::{Part, Problem};
use crate::schedule::Block;
use crate::sensitivity::Differentiation;
use crate::stiffness::Watch;
use crate::system::{Purpose, is_finite};

/// A task's candidates share each block while it is in the cache. More would push it out.
const MOST_LANES_IN_TASK: usize = 256;
/// Steps times candidates: less than this is done sooner than it is handed to another thread.
const LEAST_WORK_IN_TASK: usize = 4096;
/// Costs are scaled to be about a hundred for a useless model. One far beyond that may be an unstable step.
pub(crate) const UNSTABLE_COST: f64 = 1e7;

/// A problem, as the optimisers see it.
pub struct Evaluator<'a> {
    pub problem: &'a Problem,
    pub differentiation: Differentiation,
    pub cancel: &'a Cancel,
}

impl Objective for Evaluator<'_> {
    fn costs(&self, points: &[f64], ceilings: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        self.in_tasks(points, |members, points| self.sum_over_parts(points, ceilings.map(|all| &all[members])))
    }
}

impl Evaluator<'_> {
    /// Shares the points among the threads, and joins the results in order.
    pub(crate) fn in_tasks(
        &self,
        points: &[f64],
        work: impl Fn(Range<usize>, &[f64]) -> Result<Vec<f64>, Stopped> + Sync,
    ) -> Result<Vec<f64>, Stopped> {
        let problem = self.problem;
        let (_, kernel) = problem.system.kernel_or_stop(false, Purpose::Cost, self.cancel)?;
        let count = points.len() / problem.dimensions();
        let least = (LEAST_WORK_IN_TASK / problem.steps()).max(1);
        let per_thread = count.div_ceil(threads());
        let lanes = per_thread.max(least).min(MOST_LANES_IN_TASK).next_multiple_of(kernel.width());
        let tasks = in_parallel(count.div_ceil(lanes), |task| {
            let members = task * lanes..count.min((task + 1) * lanes);
            work(members.clone(), &points[members.start * problem.dimensions()..members.end * problem.dimensions()])
        });
        Ok(tasks.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// Adds in the records' order either way, so that a cost does not depend on how the work was shared.
    fn sum_over_parts(&self, points: &[f64], ceilings: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        let parts = &self.problem.parts;
        let mut totals = vec![0.0; points.len() / self.problem.dimensions()];
        if let Some(ceilings) = ceilings {
            parts.iter().try_for_each(|part| self.add_costs(part, points, ceilings, &mut totals, &mut []))?;
            return Ok(totals);
        }
        let unlimited = vec![f64::INFINITY; totals.len()];
        let shares = in_parallel(parts.len(), |part| {
            let mut costs = totals.clone();
            self.add_costs(&parts[part], points, &unlimited, &mut costs, &mut []).map(|()| costs)
        });
        for costs in shares {
            totals.iter_mut().zip(costs?).for_each(|(total, cost)| *total += cost);
        }
        Ok(totals)
    }

    /// Runs one record, and again with the stiff step for the candidates that need it.
    ///
    /// `tails` takes each candidate's last values of the states that follow the cost's.
    pub(crate) fn add_costs(
        &self,
        part: &Part,
        points: &[f64],
        ceilings: &[f64],
        totals: &mut [f64],
        tails: &mut [f64],
    ) -> Result<(), Stopped> {
        let (system, dimensions) = (&*self.problem.system, self.problem.dimensions());
        let value = |member: usize, index| self.problem.value(part, index, |axis| points[member * dimensions + axis]);
        let before = totals.to_vec();
        let is_alive = |member: &usize| before[*member].is_finite() && before[*member] <= ceilings[*member];
        let starts_stiff = Watch::new(system, &part.schedule, totals.len()).at_start(totals.len(), value);
        let (mut stiff, plain): (Vec<_>, Vec<_>) =
            (0..totals.len()).filter(is_alive).partition(|member| starts_stiff.contains(member));
        let mut run = |is_rescue: bool, members: &[usize], totals: &mut [f64]| {
            let together = if part.schedule.is_shared() { totals.len() } else { 1 };
            members.chunks(together).try_for_each(|members| {
                self.roll_out(is_rescue, part, members.to_vec(), value, ceilings, (totals, tails))
            })
        };

        run(false, &plain, totals)?;
        stiff.extend(
            plain.iter().filter(|&&member| system.has_stiff_twin() && totals[member] - before[member] > UNSTABLE_COST),
        );
        if stiff.is_empty() {
            return Ok(());
        }
        let mut rescued = before.clone();
        run(true, &stiff, &mut rescued)?;
        // A huge cost that stiffness does not explain is the true one.
        for member in stiff.into_iter().filter(|member| rescued[*member].is_finite() || starts_stiff.contains(member)) {
            totals[member] = rescued[member];
        }
        Ok(())
    }

    /// A candidate gives up its lane when it diverges, turns stiff, or it passes its ceiling.
    fn roll_out(
        &self,
        is_rescue: bool,
        part: &Part,
        mut members: Vec<usize>,
        value: impl Fn(usize, usize) -> f64,
        ceilings: &[f64],
        (totals, tails): (&mut [f64], &mut [f64]),
    ) -> Result<(), Stopped> {
        let (system, cost_so_far) = (&*self.problem.system, part.sources.len());
        let (_, kernel) = self.problem.system.kernel_or_stop(is_rescue, Purpose::Cost, self.cancel)?;
        let mut batch = kernel.batch(members.len());
        for (lane, &member) in members.iter().enumerate() {
            (0..part.sources.len()).for_each(|index| batch.set(lane, index, value(member, index)));
        }
        let (mut spare, mut trace) = (Block::default(), Trace::default());
        let mut watch = Watch::new(system, &part.schedule, members.len()).excusing(is_rescue);
        let mut was_stiff = vec![false; totals.len()];
        for index in 0..part.schedule.blocks() {
            if members.is_empty() {
                break;
            }
            let block = part.schedule.block(index, &|index| batch.get(0, index), &mut spare);
            kernel.run_checked(&mut batch, &block.rows, block.steps, &mut trace, || self.cancel.check())?;
            for lane in watch.after(block, members.len(), |lane, index| batch.get(lane, index)) {
                was_stiff[members[lane]] = true;
            }
            let is_last = index + 1 == part.schedule.blocks();
            for lane in (0..members.len()).rev() {
                let member = members[lane];
                let total = totals[member] + batch.get(lane, cost_so_far);
                let has_wrong_step = if is_rescue { is_last && !was_stiff[member] } else { was_stiff[member] };
                let total = if is_finite(kernel, &batch, lane) && !has_wrong_step { total } else { f64::INFINITY };
                if is_last || total > ceilings[member] || total.is_infinite() {
                    totals[member] = total;
                    let size = tails.len() / totals.len();
                    if total.is_finite() {
                        for index in 0..size {
                            tails[member * size + index] = batch.get(lane, cost_so_far + 1 + index);
                        }
                    }
                    members.swap_remove(lane);
                    batch.swap_remove(lane);
                }
            }
        }
        Ok(())
    }
}

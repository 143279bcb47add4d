//! Noticing that a run is too stiff for RK4, even where limits or a saturation keep it finite.

use freerun_kernel::{Batch, Trace};

use crate::schedule::{Block, Schedule};
use crate::system::{Purpose, System};

/// RK4 is unstable once a decay rate times the step passes 2.785.
pub(crate) const STABILITY_LIMIT: f64 = 2.7;

/// The stiff step also damps oscillation that is too fast for it. Its run stands only if some decay rate times the
/// step has passed this, which is a time constant shorter than the step.
/// Otherwise the run fails, as RK4's did, and a shorter step is needed.
const LEAST_STIFFNESS: f64 = 1.0;

/// Looks at the equations' fastest decay where a run starts, and after each block.
pub(crate) struct Watch<'a> {
    system: &'a System,
    schedule: &'a Schedule<'a>,
    limit: f64,
    /// Absent if no stiff step could take over.
    batch: Option<Batch>,
    trace: Trace,
}

impl<'a> Watch<'a> {
    pub fn new(system: &'a System, schedule: &'a Schedule, lanes: usize) -> Self {
        let batch = (system.has_stiff_twin() && lanes > 0).then(|| system.kernel(Purpose::Stiffness).batch(lanes));
        Self { system, schedule, limit: STABILITY_LIMIT, batch, trace: Trace::default() }
    }

    /// Looks for the lesser stiffness that excuses a run by the stiff step, if `is_rescue`.
    pub fn excusing(self, is_rescue: bool) -> Self {
        Self { limit: if is_rescue { LEAST_STIFFNESS } else { self.limit }, ..self }
    }

    /// Which lanes are stiff at the start. `value` gives a lane's parameters and then its states, by number.
    pub fn at_start(&mut self, lanes: usize, value: impl Fn(usize, usize) -> f64) -> Vec<usize> {
        let inputs: Vec<_> = self.schedule.record.inputs.iter().map(|input| input.signal[0]).collect();
        self.stiff_lanes(&inputs, self.schedule.usual_step(), lanes, value)
    }

    /// Which lanes are stiff at the end of `block`.
    pub fn after(&mut self, block: &Block, lanes: usize, value: impl Fn(usize, usize) -> f64) -> Vec<usize> {
        let row = &block.rows[block.rows.len() - block.rows.len() / block.steps..];
        self.stiff_lanes(&row[1..][..self.schedule.record.inputs.len()], row[0].abs(), lanes, value)
    }

    fn stiff_lanes(
        &mut self,
        inputs: &[f64],
        step: f64,
        lanes: usize,
        value: impl Fn(usize, usize) -> f64,
    ) -> Vec<usize> {
        let Some(batch) = &mut self.batch else { return Vec::new() };
        let kernel = self.system.kernel(Purpose::Stiffness);
        for lane in 0..lanes {
            (0..kernel.shape().values()).for_each(|index| batch.set(lane, index, value(lane, index)));
        }
        kernel.run(batch, inputs, 1, &mut self.trace);
        (0..lanes).filter(|&lane| self.trace.series(lane, 0)(0) * step > self.limit).collect()
    }
}

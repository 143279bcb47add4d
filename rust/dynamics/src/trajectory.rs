//! Free runs whose outputs are kept.

use freerun_kernel::{Batch, Kernel, Trace};
use freerun_search::Stopped;

use crate::cancel::Cancel;
use crate::schedule::{Block, Schedule};
use crate::stiffness::Watch;
use crate::system::{Purpose, System, is_finite};

pub struct Trajectory {
    /// `[sample][output]`: zero before the run begins, and NaN from a divergence on.
    pub outputs: Vec<f64>,
    /// The first sample at which an output or a state is not finite.
    pub diverged_at: Option<usize>,
    /// Whether the run was seen to be stiff.
    pub was_stiff: bool,
}

/// Runs one candidate, given as its parameters and then its initial states, through a record with no targets.
pub fn simulate(system: &System, schedule: &Schedule, values: &[f64], cancel: &Cancel) -> Result<Trajectory, Stopped> {
    let stiff = Watch::new(system, schedule, 1).at_start(1, |_, index| system.admissible(index, values[index]));
    let explicit = stiff.is_empty().then(|| roll_out(system, false, schedule, values, cancel)).transpose()?;
    match explicit {
        Some(run) if run.diverged_at.is_none() || !system.has_stiff_twin() => Ok(run),
        _ => {
            let stiff = roll_out(system, true, schedule, values, cancel)?;
            let is_no_worse = |run: &Trajectory| {
                !stiff.was_stiff || stiff.diverged_at.is_some_and(|end| run.diverged_at >= Some(end))
            };
            Ok(explicit.filter(is_no_worse).unwrap_or(stiff))
        }
    }
}

fn roll_out(
    system: &System,
    is_rescue: bool,
    schedule: &Schedule,
    values: &[f64],
    cancel: &Cancel,
) -> Result<Trajectory, Stopped> {
    let kernel = if is_rescue { system.stiff_twin() } else { system }.kernel(Purpose::Outputs);
    let (mut was_stiff, samples, width) = (false, schedule.record.samples, system.outputs());
    let mut batch = kernel.batch(1);
    values.iter().enumerate().for_each(|(index, &value)| batch.set(0, index, system.admissible(index, value)));

    let (mut spare, mut trace) = (Block::default(), Trace::default());
    let (mut before, mut watch) = (batch.clone(), Watch::new(system, schedule, 1).excusing(is_rescue));
    let mut outputs = Vec::with_capacity(samples * width);
    outputs.resize(schedule.first() * width, 0.0);
    for index in 0..schedule.blocks() {
        cancel.check()?;
        let block = schedule.block(index, &|index| values[index], &mut spare);
        before.copy_values_from(&batch);
        kernel.run(&mut batch, &block.rows, block.steps, &mut trace);
        let start = outputs.len();
        outputs.resize(start + block.samples.len() * width, 0.0);
        for output in 0..width {
            let (series, rows) = (trace.series(0, output), outputs[start..].chunks_exact_mut(width));
            rows.zip(&block.sample_steps).for_each(|(row, &step)| row[output] = series(step));
        }

        // Without an early exit this check is vectorised.
        let all_finite = outputs[start..].iter().fold(true, |all, value| all & value.is_finite());
        let first_bad = || outputs[start..].iter().position(|value| !value.is_finite());
        let bad_output = if all_finite { None } else { first_bad().map(|place| place / width) };
        let bad_state = (!is_finite(kernel, &batch, 0)).then(|| samples_while_finite(kernel, &mut before, block));
        was_stiff |= !watch.after(block, 1, |lane, index| batch.get(lane, index)).is_empty();
        let turned_stiff = (was_stiff && !is_rescue).then_some(0);
        let sample =
            bad_output.into_iter().chain(bad_state).min().or(turned_stiff).map(|within| block.samples.start + within);
        // What the states do after the last sample is nobody's concern.
        if let Some(sample) = sample.filter(|&sample| sample < samples) {
            outputs.truncate(sample * width);
            outputs.resize(samples * width, f64::NAN);
            return Ok(Trajectory { outputs, diverged_at: Some(sample), was_stiff });
        }
    }
    Ok(Trajectory { outputs, diverged_at: None, was_stiff })
}

/// Goes through a block again a step at a time, and counts the samples before a state fails.
fn samples_while_finite(kernel: &Kernel, batch: &mut Batch, block: &Block) -> usize {
    let mut trace = Trace::default();
    let finite_starts = block.rows.chunks(kernel.shape().inputs).take_while(|row| {
        let was_finite = is_finite(kernel, batch, 0);
        kernel.run(batch, row, 1, &mut trace);
        was_finite
    });
    let steps = finite_starts.count();
    block.sample_steps.partition_point(|&step| step < steps)
}

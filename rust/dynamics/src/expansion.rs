//! A Gaussian process's mean as a kernel expansion, and free runs on it.
//!
//! Its thousands of terms do not unroll into one step's graph. The points lie across the lanes instead, so each
//! sample is one step of a small kernel, whose outputs are then added up.

use freerun_kernel::vectors::dot;
use freerun_kernel::{Backend, Batch, Expr, Kernel, Op, Recurrence, Shape, Step, Trace};
use freerun_search::Stopped;
use strum::EnumString;

use crate::cancel::Cancel;
use crate::narx::Lag;
use crate::parallel::in_parallel;
use crate::schedule::{Block, Schedule};
use crate::system::{Purpose, System};
use crate::trajectory::Trajectory;

/// Several points in a lane spread the cost of calling the kernel.
const POINTS_IN_LANE: usize = 8;
const STARTS_IN_TASK: usize = 256;

/// How a point's effect falls with distance.
#[derive(Clone, Copy, Debug, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Profile {
    Rbf,
    Matern32,
    Matern52,
}

impl Profile {
    fn at(self, squared_distance: Expr<'_>) -> Expr<'_> {
        let reach = |factor: f64| (squared_distance.with(Op::Max, 0.0) * factor).then(Op::Sqrt);
        match self {
            Self::Rbf => (squared_distance * -0.5).then(Op::Exp),
            Self::Matern32 => (reach(3.0) + 1.0) * (-reach(3.0)).then(Op::Exp),
            Self::Matern52 => (reach(5.0) * (reach(5.0) * (1.0 / 3.0) + 1.0) + 1.0) * (-reach(5.0)).then(Op::Exp),
        }
    }
}

/// A weighted sum of one profile around some points.
pub struct Expansion {
    lengths: Vec<f64>,
    kernel: Kernel,
    points: Batch,
}

impl Expansion {
    /// `points` are end to end, with a coordinate for each of `lengths`.
    pub fn new(profile: Profile, lengths: Vec<f64>, points: &[f64], weights: &[f64], backend: Backend) -> Self {
        let size = lengths.len() + 2;
        let shape = Shape { parameters: POINTS_IN_LANE * size, states: 0, inputs: lengths.len() + 1 };
        let recurrence = Recurrence::new(shape, |v| {
            let terms = v.parameters.chunks(size).map(|point| {
                let products = point[2..].iter().zip(&v.inputs[1..]);
                point[0] * profile.at(products.fold(point[1] + v.inputs[0], |sum, (&a, &b)| sum + a * b))
            });
            Step { next: Vec::new(), outputs: terms.reduce(|a, b| a + b).into_iter().collect() }
        });
        let kernel = Kernel::new(&recurrence, backend);
        let mut batch = kernel.batch(weights.len().div_ceil(POINTS_IN_LANE));
        for (place, (point, &weight)) in points.chunks(lengths.len()).zip(weights).enumerate() {
            let scaled: Vec<_> = point.iter().zip(&lengths).map(|(value, length)| value / length).collect();
            let values = [weight, dot(&scaled, &scaled)].into_iter().chain(scaled.iter().map(|value| -2.0 * value));
            let (lane, first) = (place / POINTS_IN_LANE, place % POINTS_IN_LANE * size);
            values.enumerate().for_each(|(index, value)| batch.set(lane, first + index, value));
        }
        Self { lengths, kernel, points: batch }
    }

    /// About how many operations a value takes.
    pub fn operations(&self) -> usize {
        self.points.lanes() * POINTS_IN_LANE * (30 + self.lengths.len())
    }

    fn evaluator(&self) -> ExpansionEvaluator<'_> {
        ExpansionEvaluator { expansion: self, points: self.points.clone(), trace: Trace::default(), scaled: vec![0.0] }
    }
}

/// An expansion, with one thread's working memory.
struct ExpansionEvaluator<'a> {
    expansion: &'a Expansion,
    points: Batch,
    trace: Trace,
    /// The squared length of the scaled arguments, and then those.
    scaled: Vec<f64>,
}

impl ExpansionEvaluator<'_> {
    fn value(&mut self, arguments: impl Iterator<Item = f64>) -> f64 {
        self.scaled.truncate(1);
        self.scaled.extend(self.expansion.lengths.iter().zip(arguments).map(|(length, value)| value / length));
        self.scaled[0] = dot(&self.scaled[1..], &self.scaled[1..]);
        self.expansion.kernel.run(&mut self.points, &self.scaled, 1, &mut self.trace);
        (0..self.points.lanes()).map(|lane| self.trace.series(lane, 0)(0)).sum()
    }
}

/// Runs a discrete system whose last inputs are the values of some expansions, and whose last outputs their arguments.
///
/// Each step is taken twice: on a copy of the state to get the arguments, and then with the values in place.
pub fn simulate_with_expansions(
    system: &System,
    expansions: &[Expansion],
    schedule: &Schedule,
    values: &[f64],
    cancel: &Cancel,
) -> Result<Trajectory, Stopped> {
    let kernel = system.kernel(Purpose::Outputs);
    let width = system.outputs() - expansions.iter().map(|each| each.lengths.len()).sum::<usize>();
    let known = kernel.shape().inputs - expansions.len();
    let mut evaluators: Vec<_> = expansions.iter().map(Expansion::evaluator).collect();
    let mut batch = kernel.batch(1);
    values.iter().enumerate().for_each(|(index, &value)| batch.set(0, index, value));

    let (mut copy, mut spare, mut trace) = (batch.clone(), Block::default(), Trace::default());
    let mut row = vec![0.0; kernel.shape().inputs];
    let (mut outputs, mut diverged_at) = (vec![0.0; schedule.first() * width], None);
    'run: for index in 0..schedule.blocks() {
        cancel.check()?;
        let block = schedule.block(index, &|index| values[index], &mut spare);
        for inputs in block.rows.chunks(known) {
            row[..known].copy_from_slice(inputs);
            copy.copy_values_from(&batch);
            kernel.run(&mut copy, &row, 1, &mut trace);
            let mut arguments = (width..system.outputs()).map(|output| trace.series(0, output)(0));
            for (value, evaluator) in row[known..].iter_mut().zip(&mut evaluators) {
                *value = evaluator.value(&mut arguments);
            }
            kernel.run(&mut batch, &row, 1, &mut trace);
            let found = (0..width).map(|output| trace.series(0, output)(0));
            if !found.clone().all(f64::is_finite) {
                diverged_at = Some(outputs.len() / width);
                break 'run;
            }
            if !block.samples.is_empty() {
                outputs.extend(found);
            }
        }
    }
    outputs.resize(schedule.record.samples * width, f64::NAN);
    Ok(Trajectory { outputs, diverged_at, was_stiff: false })
}

/// Each output as a linear function of some lags, plus expansions in them.
pub struct Process {
    pub lags: Vec<Lag>,
    /// For each output: a constant, and then a slope for each lag.
    pub linear: Vec<Vec<f64>>,
    /// Each with the output that it is added to.
    pub expansions: Vec<(usize, Expansion)>,
    /// In a row of signals: the outputs, then the inputs.
    pub row_size: usize,
}

/// One thread's working memory.
struct Runner<'a> {
    process: &'a Process,
    evaluators: Vec<ExpansionEvaluator<'a>>,
    lagged: Vec<f64>,
}

impl Runner<'_> {
    fn step(&mut self, signals: &[f64], row: usize, outputs: &mut [f64]) {
        let Process { lags, linear, expansions, row_size } = self.process;
        self.lagged.clear();
        self.lagged.extend(lags.iter().map(|lag| signals[(row - lag.lag) * row_size + lag.signal]));
        outputs
            .iter_mut()
            .zip(linear)
            .for_each(|(output, linear)| *output = linear[0] + dot(&linear[1..], &self.lagged));
        for ((output, _), evaluator) in expansions.iter().zip(&mut self.evaluators) {
            outputs[*output] += evaluator.value(self.lagged.iter().copied());
        }
    }

    /// Goes through the rows after the lead, and writes each output that is not fed into `signals`.
    fn run(
        &mut self,
        signals: &mut [f64],
        is_fed: &[bool],
        noise: &[f64],
        cancel: &Cancel,
    ) -> Result<Vec<f64>, Stopped> {
        let (lead, count, size) = (self.process.lead(), self.process.linear.len(), self.process.row_size);
        let mut found = vec![0.0; (signals.len() / size - lead) * count];
        for (step, outputs) in found.chunks_mut(count).enumerate() {
            cancel.check()?;
            self.step(signals, lead + step, outputs);
            for (output, value) in outputs.iter_mut().enumerate() {
                *value += noise.get(step * count + output).unwrap_or(&0.0);
                if is_fed.get((lead + step) * count + output) != Some(&true) {
                    signals[(lead + step) * size + output] = *value;
                }
            }
        }
        Ok(found)
    }
}

impl Process {
    pub fn lead(&self) -> usize {
        self.lags.iter().map(|lag| lag.lag).max().unwrap_or(0)
    }

    /// About how many operations a sample takes.
    pub fn operations(&self) -> usize {
        self.expansions.iter().map(|(_, each)| each.operations()).sum::<usize>() + 100
    }

    fn runner(&self) -> Runner<'_> {
        let evaluators = self.expansions.iter().map(|(_, expansion)| expansion.evaluator()).collect();
        Runner { process: self, evaluators, lagged: Vec::new() }
    }

    /// The outputs after the lead, row after row, for each of some sequences of noise that is added to them.
    pub fn simulate(
        &self,
        signals: &[f64],
        is_fed: &[bool],
        noises: &[&[f64]],
        cancel: &Cancel,
    ) -> Result<Vec<f64>, Stopped> {
        let runs =
            in_parallel(noises.len(), |run| self.runner().run(&mut signals.to_vec(), is_fed, noises[run], cancel));
        Ok(runs.into_iter().collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The same with no noise, and each row running free from `horizon` rows before it.
    pub fn predict(
        &self,
        signals: &[f64],
        is_fed: &[bool],
        horizon: usize,
        cancel: &Cancel,
    ) -> Result<Vec<f64>, Stopped> {
        let (lead, size, mut filled) = (self.lead(), self.row_size, signals.to_vec());
        let one_step = self.runner().run(&mut filled, is_fed, &[], cancel)?;
        let (rows, count) = (signals.len() / size, self.linear.len());
        if horizon == 1 {
            return Ok(one_step);
        }
        let starts: Vec<_> = (lead..=rows.saturating_sub(horizon).max(lead)).collect();
        let tasks: Vec<_> = starts.chunks(STARTS_IN_TASK).collect();
        let found = in_parallel(tasks.len(), |task| {
            let (mut runner, mut found) = (self.runner(), Vec::new());
            for &start in tasks[task] {
                let mut window = filled[(start - lead) * size..rows.min(start + horizon) * size].to_vec();
                let run = runner.run(&mut window, &[], &[], cancel)?;
                found.extend(&run[if start == lead { 0 } else { run.len() - count }..]);
            }
            Ok(found)
        });
        Ok(found.into_iter().collect::<Result<Vec<Vec<f64>>, _>>()?.concat())
    }
}

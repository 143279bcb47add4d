//! A record as the rows that a kernel reads: one for each substep, made a block at a time.

use std::ops::Range;
use std::sync::OnceLock;

use crate::delay::{Delay, Delayed, Span, fill_lagged};
use crate::hold::{Column, Moment};
use crate::record::{Input, Record, Times};
use crate::scheme::Scheme;

/// Short enough to stay in the cache and to abandon a poor candidate early, long enough to hide a call.
const ROWS_PER_BLOCK: usize = 128;
/// However long a gap in the stamps, it counts as no more than this many usual intervals.
const LONGEST_GAP: f64 = 1024.0;

/// How finely a record is stepped through.
#[derive(Clone, Copy, Debug)]
pub struct Stepping {
    /// Steps in each interval.
    pub substeps: usize,
    /// If given, an interval several times this long gets as many times the steps.
    pub usual_interval: Option<f64>,
    /// How many samples to run through first, unscored: the end of a periodic record, or else the inputs before it.
    pub lead_in: usize,
    /// The sample at which the run begins. Earlier inputs can still reach it through a delay.
    pub first: usize,
}

/// The rows for some consecutive samples.
#[derive(Default)]
pub(crate) struct Block {
    pub rows: Vec<f64>,
    pub steps: usize,
    /// The samples that are reported. There are none in the lead-in.
    pub samples: Range<usize>,
    /// The step that starts at each of those samples.
    pub sample_steps: Vec<usize>,
}

struct Substep {
    span: Span,
    /// One for each of the scheme's input times.
    moments: Vec<Moment>,
}

/// A lane's parameters, by number.
pub(crate) type Parameters<'a> = &'a dyn Fn(usize) -> f64;

pub struct Schedule<'r> {
    pub(crate) record: Record<'r>,
    stepping: Stepping,
    input_times: Vec<f64>,
    /// The substeps of a usual interval.
    usual: Vec<Substep>,
    /// Whether the first interval starts with very short substeps. A run from an arbitrary state begins
    /// with its fastest transient, which a linearly implicit step cannot cross in one go.
    starts_gently: bool,
    samples_per_block: usize,
    /// Empty, unless the blocks are worth keeping.
    kept: Vec<OnceLock<Block>>,
}

impl<'r> Schedule<'r> {
    pub fn new(record: Record<'r>, scheme: Scheme, stepping: Stepping) -> Self {
        let input_times = scheme.input_times();
        let usual = split(&input_times, stepping.substeps, 1);
        let starts_gently = matches!(scheme, Scheme::Rosenbrock | Scheme::Automatic);
        let samples_per_block = (ROWS_PER_BLOCK / stepping.substeps).max(1);
        Self { record, stepping, input_times, usual, starts_gently, samples_per_block, kept: Vec::new() }
    }

    fn row_width(&self) -> usize {
        1 + self.input_times.len() * self.record.inputs.len() + 2 * self.record.targets.len()
    }

    fn substeps(&self, sample: usize) -> usize {
        let Stepping { substeps, usual_interval, .. } = self.stepping;
        match (self.record.interval(sample), usual_interval, &self.record.times) {
            (0.0, ..) => 1,
            (length, Some(usual), Times::Stamps(_)) => {
                substeps * (length / usual).round().clamp(1.0, LONGEST_GAP) as usize
            }
            _ => substeps,
        }
    }

    /// About how many steps a run takes.
    pub fn steps(&self) -> usize {
        (self.record.samples + self.stepping.lead_in) * self.stepping.substeps
    }

    /// About how many numbers all the rows hold.
    pub(crate) fn size(&self) -> usize {
        self.steps() * (self.row_width() + 1)
    }

    /// Keeps each block once it is made, for a record that will be run again.
    pub fn keep_blocks(&mut self) {
        if self.is_shared() {
            self.kept.resize_with(self.blocks(), OnceLock::new);
        }
    }

    /// Whether all candidates read the same rows.
    pub(crate) fn is_shared(&self) -> bool {
        !self.record.inputs.iter().any(|input| matches!(input.delay, Some(Delay::Parameter(_))))
    }

    /// The length of a usual substep.
    pub(crate) fn usual_step(&self) -> f64 {
        self.stepping.usual_interval.unwrap_or_else(|| self.record.interval(0)) / self.stepping.substeps as f64
    }

    pub(crate) fn first(&self) -> usize {
        self.stepping.first
    }

    fn lead_in_blocks(&self) -> usize {
        self.stepping.lead_in.div_ceil(self.samples_per_block)
    }

    pub(crate) fn blocks(&self) -> usize {
        self.lead_in_blocks() + (self.record.samples - self.stepping.first).div_ceil(self.samples_per_block)
    }

    /// A block that was kept, or else `spare` filled anew.
    pub(crate) fn block<'a>(&'a self, index: usize, parameters: Parameters, spare: &'a mut Block) -> &'a Block {
        match self.kept.get(index) {
            Some(kept) => kept.get_or_init(|| std::mem::take(self.fill(index, parameters, spare))),
            None => self.fill(index, parameters, spare),
        }
    }

    fn fill<'a>(&self, index: usize, parameters: Parameters, block: &'a mut Block) -> &'a mut Block {
        let (per_block, total, lead_in) = (self.samples_per_block, self.record.samples, self.stepping.lead_in);
        block.sample_steps.clear();
        // Only the targets' columns rely on being zeroed.
        if !self.record.targets.is_empty() {
            block.rows.clear();
        }
        block.steps = 0;
        let Some(index) = index.checked_sub(self.lead_in_blocks()) else {
            block.samples = 0..0;
            for early in index * per_block..lead_in.min((index + 1) * per_block) {
                if self.record.periodic {
                    let sample = (early + lead_in.next_multiple_of(total) - lead_in) % total;
                    self.append(sample..sample + 1, parameters, block);
                } else {
                    self.append_rest(block);
                }
            }
            block.sample_steps.clear();
            return block;
        };
        let start = self.stepping.first + index * per_block;
        block.samples = start..total.min(start + per_block);
        self.append(block.samples.clone(), parameters, block);
        let width = self.row_width();
        for (output, target) in self.record.targets.iter().enumerate() {
            let column = width - 2 * (self.record.targets.len() - output);
            for (sample, step) in block.samples.clone().zip(&block.sample_steps) {
                block.rows[step * width + column..][..2]
                    .copy_from_slice(&[target.values[sample], target.weights[sample]]);
            }
        }
        block
    }

    /// Adds a usual interval with every input as it was before the record.
    fn append_rest(&self, block: &mut Block) {
        let inputs = self.record.inputs.iter().map(|input| input.before.unwrap_or(input.signal[0]));
        for _ in 0..self.stepping.substeps {
            block.rows.truncate(block.steps * self.row_width());
            block.rows.push(self.usual_step());
            self.input_times.iter().for_each(|_| block.rows.extend(inputs.clone()));
            block.steps += 1;
            block.rows.resize(block.steps * self.row_width(), 0.0);
        }
    }

    /// Adds the steps of some intervals, with their weights at zero.
    fn append(&self, samples: Range<usize>, parameters: Parameters, block: &mut Block) {
        let mut first = samples.start;
        if first == self.stepping.first && self.starts_gently && self.stepping.lead_in == 0 {
            let graded = split(&self.input_times, 8 + 5 * self.substeps(first), 5);
            self.append_alike(first..first + 1, &graded, parameters, block);
            first += 1;
        }
        // Neighbours with as many substeps share their moments, and are filled a column at a time.
        while first < samples.end {
            let count = self.substeps(first);
            let last = self.record.samples - 1;
            let end = match self.record.times {
                Times::Even(_) => samples.end.min(last).max(first + 1),
                Times::Stamps(_) => {
                    (first + 1..samples.end).find(|&sample| self.substeps(sample) != count).unwrap_or(samples.end)
                }
            };
            if count == self.stepping.substeps {
                self.append_alike(first..end, &self.usual, parameters, block);
            } else {
                self.append_alike(first..end, &split(&self.input_times, count, 1), parameters, block);
            }
            first = end;
        }
    }

    fn append_alike(&self, samples: Range<usize>, substeps: &[Substep], parameters: Parameters, block: &mut Block) {
        let (record, width, count) = (&self.record, self.row_width(), substeps.len());
        let (start, stride) = (block.steps * width, count * width);
        block.sample_steps.extend((0..samples.len()).map(|place| block.steps + place * count));
        block.steps += samples.len() * count;
        block.rows.resize(block.steps * width, 0.0);
        for (substep, Substep { span, moments }) in substeps.iter().enumerate() {
            let rows = &mut block.rows[start..];
            let lengths = Column { rows, stride, place: substep * width, samples: samples.clone() };
            let length = |sample: usize| match record.interval(sample) {
                0.0 => -self.usual_step(),
                interval => interval * span.length,
            };
            match record.times {
                // Only the record's last interval can differ, and it comes alone.
                Times::Even(_) => lengths.fill(std::iter::repeat(length(samples.start))),
                Times::Stamps(_) => lengths.fill(samples.clone().map(length)),
            }
            for (time, moment) in moments.iter().enumerate() {
                for (channel, Input { signal, hold, delay, before }) in record.inputs.iter().enumerate() {
                    let place = substep * width + 1 + time * record.inputs.len() + channel;
                    let column = Column { rows, stride, place, samples: samples.clone() };
                    let delayed = |delay| Delayed { record, signal, hold: *hold, delay, before: *before };
                    match *delay {
                        None => hold.fill(column, record, signal, moment),
                        Some(Delay::Lag(lag)) => fill_lagged(column, record, signal, lag, *before),
                        Some(Delay::Fixed(delay)) => delayed(delay).fill(column, *span, moment.share),
                        Some(Delay::Parameter(index)) => delayed(parameters(index)).fill(column, *span, moment.share),
                    }
                }
            }
        }
    }
}

/// Divides an interval at `(i / count)^power`.
fn split(input_times: &[f64], count: usize, power: i32) -> Vec<Substep> {
    let edge = |index: usize| (index as f64 / count as f64).powi(power);
    let substep = |index: usize| {
        let (start, end) = (edge(index), edge(index + 1));
        let moments = input_times.iter().map(|time| Moment::new(start * (1.0 - time) + end * time)).collect();
        Substep { span: Span { start, length: end - start }, moments }
    };
    (0..count).map(substep).collect()
}

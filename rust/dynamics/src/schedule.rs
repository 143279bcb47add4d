//! A record as the rows that a kernel reads: one for each substep, made a block at a time.

use std::ops::Range;
use std::sync::OnceLock;

use crate::hold::{Column, Moment};
use crate::record::{Record, Times};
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
    /// How many samples from the end of a periodic record to run through first, unscored.
    pub lead_in: usize,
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

pub struct Schedule<'r> {
    pub(crate) record: Record<'r>,
    stepping: Stepping,
    input_times: Vec<f64>,
    /// For each substep of a usual interval, each of the input times.
    moments: Vec<Moment>,
    samples_per_block: usize,
    /// Empty, unless the blocks are worth keeping.
    kept: Vec<OnceLock<Block>>,
}

impl<'r> Schedule<'r> {
    pub fn new(record: Record<'r>, scheme: Scheme, stepping: Stepping) -> Self {
        let input_times = scheme.input_times();
        let moments = moments(&input_times, stepping.substeps);
        let samples_per_block = (ROWS_PER_BLOCK / stepping.substeps).max(1);
        Self { record, stepping, input_times, moments, samples_per_block, kept: Vec::new() }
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
    pub(crate) fn keep_blocks(&mut self) {
        self.kept.resize_with(self.blocks(), OnceLock::new);
    }

    fn lead_in_blocks(&self) -> usize {
        self.stepping.lead_in.div_ceil(self.samples_per_block)
    }

    pub(crate) fn blocks(&self) -> usize {
        self.lead_in_blocks() + self.record.samples.div_ceil(self.samples_per_block)
    }

    /// A block that was kept, or else `spare` filled anew.
    pub(crate) fn block<'a>(&'a self, index: usize, spare: &'a mut Block) -> &'a Block {
        match self.kept.get(index) {
            Some(kept) => kept.get_or_init(|| std::mem::take(self.fill(index, spare))),
            None => self.fill(index, spare),
        }
    }

    fn fill<'a>(&self, index: usize, block: &'a mut Block) -> &'a mut Block {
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
                let sample = (early + lead_in.next_multiple_of(total) - lead_in) % total;
                self.append(sample..sample + 1, block);
            }
            block.sample_steps.clear();
            return block;
        };
        block.samples = index * per_block..total.min((index + 1) * per_block);
        self.append(block.samples.clone(), block);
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

    /// Adds the steps of some intervals, with their weights at zero.
    fn append(&self, samples: Range<usize>, block: &mut Block) {
        let mut first = samples.start;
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
                self.append_alike(first..end, &self.moments, block);
            } else {
                self.append_alike(first..end, &moments(&self.input_times, count), block);
            }
            first = end;
        }
    }

    fn append_alike(&self, samples: Range<usize>, moments: &[Moment], block: &mut Block) {
        let (record, width) = (&self.record, self.row_width());
        let (count, start) = (moments.len() / self.input_times.len(), block.steps * width);
        block.sample_steps.extend((0..samples.len()).map(|place| block.steps + place * count));
        block.steps += samples.len() * count;
        block.rows.resize(block.steps * width, 0.0);
        let (stride, share) = (count * width, 1.0 / count as f64);
        for (substep, moments) in moments.chunks(self.input_times.len()).enumerate() {
            let rows = &mut block.rows[start..];
            let lengths = Column { rows, stride, place: substep * width, samples: samples.clone() };
            match record.times {
                // Only the record's last interval can differ, and it comes alone.
                Times::Even(_) => lengths.fill(std::iter::repeat(record.interval(samples.start) * share)),
                Times::Stamps(_) => lengths.fill(samples.clone().map(|sample| record.interval(sample) * share)),
            }
            for (time, moment) in moments.iter().enumerate() {
                for (channel, (signal, hold)) in record.inputs.iter().enumerate() {
                    let place = substep * width + 1 + time * record.inputs.len() + channel;
                    hold.fill(Column { rows, stride, place, samples: samples.clone() }, record, signal, moment);
                }
            }
        }
    }
}

fn moments(input_times: &[f64], substeps: usize) -> Vec<Moment> {
    let within =
        |substep: usize| input_times.iter().map(move |time| Moment::new((substep as f64 + time) / substeps as f64));
    (0..substeps).flat_map(within).collect()
}

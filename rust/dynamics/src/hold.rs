//! What an input does between its samples.

use std::ops::Range;
use std::sync::OnceLock;

use crate::record::{Record, Times};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Hold {
    Zoh,
    Linear,
    /// The polynomial through the nearest samples: sixteen of them in an evenly sampled record, which
    /// follows a sine of five samples a cycle to within 1e-4 of its amplitude.
    Smooth,
    /// The signal is time itself. It is read just inside each end of an interval, so that a switch set for
    /// a sample's time falls between two steps however its comparison is written.
    Clock,
    /// The signal is there only at the instant of its sample, and zero in between.
    Instant,
}

/// How many samples the smooth hold uses beyond each end of an interval.
const REACH: usize = 7;
const TAPS: usize = 2 * REACH + 2;
/// Uneven stamps make a polynomial of high degree swing.
const UNEVEN_REACH: usize = 3;

/// A time within an interval, as a share of it.
pub(crate) struct Moment {
    pub share: f64,
    /// The smooth hold's weights, for wherever the samples are even and lie on both sides.
    weights: OnceLock<[f64; TAPS]>,
}

impl Moment {
    pub fn new(share: f64) -> Self {
        Self { share, weights: OnceLock::new() }
    }

    #[inline]
    fn weights(&self) -> &[f64; TAPS] {
        self.weights.get_or_init(|| {
            let offsets: [f64; TAPS] = std::array::from_fn(|tap| tap as f64 - REACH as f64);
            std::array::from_fn(|tap| lagrange_weight(&offsets, tap, self.share))
        })
    }
}

fn lagrange_weight(offsets: &[f64], tap: usize, at: f64) -> f64 {
    let others = offsets.iter().enumerate().filter(|(other, _)| *other != tap);
    let (top, bottom) = others.fold((1.0, 1.0), |(top, bottom), (_, x)| (top * (at - x), bottom * (offsets[tap] - x)));
    top / bottom
}

impl Hold {
    /// Fills `column` with the value of `signal` at `moment` in each interval.
    #[inline]
    pub(crate) fn fill(self, column: Column, record: &Record, signal: &[f64], moment: &Moment) {
        let samples = column.samples.clone();
        let (here, next) = (&signal[samples.clone()], &signal[samples.start + 1..]);
        let past_end = signal[if record.periodic { 0 } else { signal.len() - 1 }];
        let pairs = here.iter().zip(next);
        match (self, moment.share) {
            (Self::Clock, share) => {
                let share = share.clamp(1e-9, 1.0 - 1e-9);
                column.fill(samples.map(|sample| signal[sample] + share * record.interval(sample)));
            }
            (Self::Zoh, _) | (_, 0.0) => column.fill(here.iter().copied()),
            (Self::Instant, _) => column.fill(std::iter::repeat(0.0)),
            (_, 1.0) => column.ending_with(past_end).fill(next.iter().copied()),
            (Self::Linear, share) => {
                let between = |(a, b): (&f64, &f64)| a + share * (b - a);
                column.ending_with(between((&signal[signal.len() - 1], &past_end))).fill(pairs.map(between));
            }
            (Self::Smooth, _) => column.fill(samples.map(|sample| smooth(record, signal, sample, moment))),
        }
    }
}

/// One cell in the rows of each of some intervals.
pub(crate) struct Column<'a> {
    pub rows: &'a mut [f64],
    /// How many numbers each interval's rows hold, and the cell's place among them.
    pub stride: usize,
    pub place: usize,
    pub samples: Range<usize>,
}

impl Column<'_> {
    #[inline(always)]
    pub fn fill(self, values: impl Iterator<Item = f64>) {
        assert!(self.place < self.stride);
        self.rows.chunks_exact_mut(self.stride).zip(values).for_each(|(rows, value)| rows[self.place] = value);
    }

    /// Sets the last cell, for values that run out at the end of the record.
    fn ending_with(self, value: f64) -> Self {
        self.rows[self.rows.len() - self.stride + self.place] = value;
        self
    }
}

#[inline(always)]
pub(crate) fn smooth(record: &Record, signal: &[f64], sample: usize, moment: &Moment) -> f64 {
    let window = sample.checked_sub(REACH).and_then(|first| signal[first..].first_chunk::<TAPS>());
    match (window, &record.times) {
        (Some(window), Times::Even(_)) => dot(window, moment.weights()),
        _ if record.periodic => {
            let wrapped = |tap| signal[(sample + tap + REACH * (signal.len() - 1)) % signal.len()];
            dot(&std::array::from_fn(wrapped), moment.weights())
        }
        _ => smooth_where_irregular(record, signal, sample, moment.share),
    }
}

#[inline(always)]
fn dot(a: &[f64; TAPS], b: &[f64; TAPS]) -> f64 {
    // Four running sums, since the compiler may not reorder one.
    let sums: [f64; 4] =
        std::array::from_fn(|lane| (0..TAPS / 4).map(|row| a[4 * row + lane] * b[4 * row + lane]).sum());
    (sums[0] + sums[2]) + (sums[1] + sums[3])
}

/// Near an end, or among uneven stamps: uses the neighbours for as far as their spacing stays alike.
fn smooth_where_irregular(record: &Record, signal: &[f64], sample: usize, share: f64) -> f64 {
    let length = record.interval(sample);
    if length == 0.0 {
        return signal[sample];
    }
    let reach = if matches!(record.times, Times::Even(_)) { REACH } else { UNEVEN_REACH };
    let is_alike = |other: &usize| (0.49..=2.01).contains(&(record.interval(*other) / length));
    let before = (0..sample).rev().take(reach).take_while(is_alike).count();
    let after = (sample + 1..record.samples).take(reach).take_while(is_alike).count();
    // A lopsided polynomial also swings, so a short side is made up for only as far as six samples.
    let shorter = before.min(after);
    let longest = shorter.max(4_usize.saturating_sub(shorter));
    let (first, last) = (sample - before.min(longest), sample + 1 + after.min(longest));

    let mut offsets = [0.0; TAPS];
    for tap in 1..=last - first {
        offsets[tap] = offsets[tap - 1] + record.interval(first + tap - 1) / length;
    }
    let (offsets, at) = (&offsets[..=last - first], offsets[sample - first] + share);
    (0..offsets.len()).map(|tap| signal[first + tap] * lagrange_weight(offsets, tap, at)).sum()
}

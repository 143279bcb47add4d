//! One experiment's signals.

use std::borrow::Cow;

use crate::delay::Delay;
use crate::hold::Hold;

#[derive(Clone, Debug)]
pub enum Times {
    /// The interval between samples.
    Even(f64),
    /// Each sample's time. None is before the last, but some may repeat.
    Stamps(Vec<f64>),
}

/// One measured output. A missing sample has weight zero, and any finite value.
#[derive(Clone, Debug)]
pub struct Target {
    pub values: Vec<f64>,
    /// What each error is multiplied by before it is squared.
    pub weights: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Input<'a> {
    pub signal: Cow<'a, [f64]>,
    pub hold: Hold,
    pub delay: Option<Delay>,
    /// Its value before the first sample, if that is known.
    pub before: Option<f64>,
}

/// Every signal has `samples` values.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub samples: usize,
    pub times: Times,
    pub inputs: Vec<Input<'a>>,
    /// One for each output of the model, or none if the record is only to be simulated.
    pub targets: Vec<Target>,
    /// Whether the first sample follows the last. Only for even times.
    pub periodic: bool,
}

impl Record<'_> {
    /// A record that outlives the signals that it borrowed.
    pub fn into_owned(self) -> Record<'static> {
        let inputs = self
            .inputs
            .into_iter()
            .map(|Input { signal, hold, delay, before }| Input {
                signal: signal.into_owned().into(),
                hold,
                delay,
                before,
            })
            .collect();
        let Self { samples, times, targets, periodic, .. } = self;
        Record { samples, times, inputs, targets, periodic }
    }

    /// The time from the first sample to another.
    pub(crate) fn elapsed(&self, sample: usize) -> f64 {
        match &self.times {
            Times::Even(interval) => interval * sample as f64,
            Times::Stamps(stamps) => stamps[sample] - stamps[0],
        }
    }

    /// The time from a sample to the next.
    #[inline]
    pub(crate) fn interval(&self, sample: usize) -> f64 {
        match &self.times {
            _ if sample + 1 == self.samples && !self.periodic => 0.0,
            Times::Even(interval) => *interval,
            Times::Stamps(stamps) => stamps[sample + 1] - stamps[sample],
        }
    }
}

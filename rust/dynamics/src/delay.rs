//! Inputs that reach the equations late.

use crate::hold::{Column, Hold, Moment, smooth};
use crate::record::{Record, Times};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    Fixed(f64),
    /// The value of this parameter. Each candidate then needs rows of its own, and cannot share a vector.
    Parameter(usize),
    /// A whole number of samples, for a difference equation.
    Lag(usize),
}

/// Fills a column with the signal `lag` samples back. Before the record it is as for [`Delayed`].
pub(crate) fn fill_lagged(column: Column, record: &Record, signal: &[f64], lag: usize, before: Option<f64>) {
    let samples = column.samples.clone();
    if let Some(first) = samples.start.checked_sub(lag) {
        return column.fill(signal[first..].iter().copied());
    }
    column.fill(samples.map(|sample| match sample.checked_sub(lag) {
        Some(earlier) => signal[earlier],
        None if record.periodic => signal[(sample + lag * (signal.len() - 1)) % signal.len()],
        None => before.unwrap_or(signal[0]),
    }));
}

/// Where a substep lies within its interval, as shares of the interval.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub start: f64,
    pub length: f64,
}

/// A signal seen `delay` late. Before the record it is `before`, or else has its first value, unless it is periodic.
pub(crate) struct Delayed<'a> {
    pub record: &'a Record<'a>,
    pub signal: &'a [f64],
    pub hold: Hold,
    pub delay: f64,
    pub before: Option<f64>,
}

impl Delayed<'_> {
    pub fn fill(&self, column: Column, span: Span, share: f64) {
        let mut moment = Moment::new(0.0);
        let values = column.samples.clone().map(|sample| {
            let (found, within) = self.locate(sample, share);
            let value = match self.hold {
                // The mean over the substep. The cost then follows a jump smoothly as it moves within one.
                Hold::Zoh => {
                    self.mean_between(self.locate(sample, span.start), self.locate(sample, span.start + span.length))
                }
                Hold::Smooth => {
                    if (moment.share - within).abs() > 1e-12 {
                        moment = Moment::new(within);
                    }
                    smooth(self.record, self.signal, found, &moment)
                }
                _ => self.signal[found] + within * (self.signal[self.after(found)] - self.signal[found]),
            };
            self.before.map_or(value, |before| value + self.share_before(sample, span) * (before - value))
        });
        column.fill(values);
    }

    /// How much of a substep reads the signal from before the record.
    fn share_before(&self, sample: usize, span: Span) -> f64 {
        let interval = self.record.interval(sample);
        let early = self.delay - self.record.elapsed(sample) - span.start * interval;
        if early > 0.0 { (early / (span.length * interval)).min(1.0) } else { 0.0 }
    }

    fn after(&self, sample: usize) -> usize {
        if self.record.periodic { (sample + 1) % self.signal.len() } else { (sample + 1).min(self.signal.len() - 1) }
    }

    /// The interval, and the share of it, that lie `delay` before a moment.
    fn locate(&self, sample: usize, share: f64) -> (usize, f64) {
        let last = self.signal.len() - 1;
        match &self.record.times {
            Times::Even(interval) => {
                let offset = share - self.delay / interval;
                let place = sample as f64 + offset.floor();
                match self.record.periodic {
                    true => ((place.rem_euclid(self.signal.len() as f64) as usize).min(last), offset - offset.floor()),
                    false if place >= 0.0 && place < last as f64 => (place as usize, offset - offset.floor()),
                    false => ((place as usize).min(last), 0.0),
                }
            }
            Times::Stamps(stamps) => {
                let late = share * self.record.interval(sample) - self.delay;
                let found = stamps.partition_point(|stamp| stamp - stamps[sample] <= late).saturating_sub(1);
                let within = (late - (stamps[found] - stamps[sample])) / self.record.interval(found);
                (found, if (0.0..=1.0).contains(&within) { within } else { 0.0 })
            }
        }
    }

    fn mean_between(&self, (first, from): (usize, f64), (last, to): (usize, f64)) -> f64 {
        let weight = |sample: usize, share: f64| share * self.record.interval(sample);
        let (mut time, mut area, mut sample) = (0.0, 0.0, first);
        while sample != last && self.after(sample) != sample {
            let length = weight(sample, if sample == first { 1.0 - from } else { 1.0 });
            (time, area, sample) = (time + length, area + length * self.signal[sample], self.after(sample));
        }
        let rest = weight(last, to);
        if time > 0.0 { (area + rest * self.signal[last]) / (time + rest) } else { self.signal[last] }
    }
}

//! Records, and the unknowns that their runs share.

use std::sync::Arc;

use crate::schedule::Schedule;
use crate::system::System;

/// Rows are kept between runs up to this many numbers (256 MB), and made afresh beyond it.
const MOST_KEPT: usize = 1 << 25;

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

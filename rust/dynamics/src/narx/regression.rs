//! Records, end to end, and a model of them.

use std::ops::Range;
use std::sync::Arc;

use freerun_kernel::Backend;

use super::library::Library;

pub struct Regression {
    pub library: Arc<Library>,
    /// As [`Library::row_size`] lays them out. Every value is finite, and a missing one has no weight.
    pub(crate) rows: Vec<f64>,
    /// The same by column, with the one-step errors after the inputs.
    pub(crate) signals: Vec<Vec<f64>>,
    pub(crate) weights: Vec<Vec<f64>>,
    /// Each record's rows, less its lead.
    pub(crate) records: Vec<Range<usize>>,
    /// Whether the outputs are fed back as simulated, and not as measured.
    pub(crate) runs_free: bool,
    /// Whether each record's outputs before its first step are unknowns too.
    pub(crate) finds_starts: bool,
    pub(crate) backend: Backend,
}

/// Some of the library's terms, with their values.
#[derive(Clone, Debug)]
pub struct Fit {
    pub terms: Vec<usize>,
    pub coefficients: Vec<f64>,
    /// What is added to the outputs in each record's lead, as `[record][output][lag - 1]`.
    pub starts: Vec<f64>,
}

impl Regression {
    /// `errors` has a column for each output.
    pub fn new(
        library: Arc<Library>,
        rows: Vec<f64>,
        errors: Vec<Vec<f64>>,
        lengths: &[usize],
        finds_starts: bool,
        backend: Backend,
    ) -> Self {
        let (size, lead, measured) = (library.row_size(), library.lead(), library.outputs + library.inputs);
        let column = |place: usize| rows.chunks_exact(size).map(|row| row[place]).collect::<Vec<_>>();
        let ends = lengths.iter().scan(0, |end, length| {
            *end += length;
            Some(*end - length + lead..*end)
        });
        Self {
            signals: (0..measured).map(column).chain(errors).collect(),
            weights: (0..library.outputs).map(|output| column(library.weight_place(output))).collect(),
            records: ends.collect(),
            runs_free: rows[size - 1] == 0.0,
            library,
            rows,
            finds_starts,
            backend,
        }
    }

    pub fn samples(&self) -> usize {
        self.weights[0].len()
    }

    /// Every row that has a lead before it. Those that follow a join have no weight in a one-step regression.
    pub(crate) fn span(&self) -> Range<usize> {
        self.library.lead()..self.samples()
    }
}

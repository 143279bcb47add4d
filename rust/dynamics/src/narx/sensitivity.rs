//! The Jacobian of a run by each term's coefficient, whether the model has that term yet or not.
//!
//! It solves the sensitivity equations `s[k] = term[k] + sum(dy[k] / dy[k - lag] * s[k - lag])`. That costs a few
//! operations a term and a row, where tangents of the graph would cost a whole step.

use std::ops::Range;

use freerun_kernel::vectors::{add_multiple, vectorized};
use freerun_search::Stopped;
use ndarray::{Array2, ArrayView2, linalg::general_mat_mul, s};

use super::columns::{Columns, function_values};
use super::library::Lag;
use super::regression::{Fit, Regression};
use super::step::{Step, blocks};
use crate::cancel::Cancel;
use crate::parallel::in_parallel;

/// A block of this many rows and a task's columns takes 64 KiB, and stays in the cache.
const ROWS_IN_BLOCK: usize = 128;
const TERMS_IN_TASK: usize = 64;
/// A survey of long records reads stretches of this many rows, spread evenly through them.
/// Each begins at rest, so it is long beside most time constants.
const ROWS_IN_STRETCH: usize = 2048;

/// A model's run through the records, with its partial derivatives.
pub struct Run<'a> {
    regression: &'a Regression,
    fit: &'a Fit,
    step: &'a Step,
    cancel: &'a Cancel,
    /// The kernel's outputs, each along all the rows.
    series: Vec<Vec<f64>>,
    functions: Vec<Vec<f64>>,
}

/// Inner products of weighted columns. A model's own are its terms', its starts', and its residual.
pub struct Survey {
    pub own: Array2<f64>,
    /// Of each candidate with those.
    pub cross: Array2<f64>,
    /// Of each candidate with itself.
    pub squares: Vec<f64>,
}

impl Regression {
    /// The places in [`Fit::starts`] that a step reads and that are unknown, each with its record and state.
    pub(crate) fn starts(&self, step: &Step) -> Vec<(usize, usize, Lag)> {
        let (outputs, lead) = (self.library.outputs, self.library.lead());
        let states = step.states.iter().filter(|state| state.signal < outputs && self.finds_starts);
        let of = |record| states.clone().map(move |&s| ((record * outputs + s.signal) * lead + s.lag - 1, record, s));
        (0..self.records.len()).flat_map(of).collect()
    }

    /// The weight of the measurement that a start stands in for.
    pub(crate) fn start_weight(&self, record: usize, state: Lag) -> f64 {
        self.weights[state.signal][self.records[record].start - state.lag]
    }

    pub(crate) fn load(&self, step: &Step, batch: &mut freerun_kernel::Batch, lane: usize, fit: &Fit, record: usize) {
        let (outputs, lead) = (self.library.outputs, self.library.lead());
        step.load(batch, lane, &fit.coefficients, &self.rows, self.records[record].start);
        for (index, state) in step.states.iter().enumerate().filter(|(_, s)| s.signal < outputs && self.finds_starts) {
            let (place, change) =
                (fit.terms.len() + index, fit.starts[(record * outputs + state.signal) * lead + state.lag - 1]);
            batch.set(lane, place, batch.get(lane, place) + change);
        }
    }

    /// Runs a model, and hands the run to `work`.
    pub fn with_run<T>(
        &self,
        fit: &Fit,
        cancel: &Cancel,
        work: impl FnOnce(&Run) -> Result<T, Stopped>,
    ) -> Result<T, Stopped> {
        work(&Run::new(self, &Step::for_fitting(self.library.clone(), &fit.terms, self.backend), fit, cancel)?)
    }
}

impl<'a> Run<'a> {
    pub(crate) fn new(
        regression: &'a Regression,
        step: &'a Step,
        fit: &'a Fit,
        cancel: &'a Cancel,
    ) -> Result<Self, Stopped> {
        let (outputs, mut batch) = (regression.library.outputs, step.kernel.batch(1));
        let mut series = regression.signals[..outputs].to_vec();
        series.resize(
            if regression.runs_free { step.kernel.outputs() } else { 2 * outputs },
            vec![0.0; regression.samples()],
        );
        for (place, record, state) in regression.starts(step) {
            series[state.signal][regression.records[record].start - state.lag] += fit.starts[place];
        }
        for (record, rows) in regression.records.iter().enumerate() {
            regression.load(step, &mut batch, 0, fit, record);
            step.advance(&mut batch, &regression.rows, rows.clone(), cancel, |block, trace| {
                for (output, values) in series.iter_mut().enumerate() {
                    let traced = trace.series(0, output);
                    values[block.clone()].iter_mut().enumerate().for_each(|(step, value)| *value = traced(step));
                }
            })?;
        }
        let functions = function_values(regression, if regression.runs_free { &series } else { &regression.signals });
        Ok(Self { regression, fit, step, cancel, series, functions })
    }

    /// Each output along all the rows. In a lead they are as measured, or as found.
    pub fn outputs(&self) -> &[Vec<f64>] {
        &self.series[..self.regression.library.outputs]
    }

    /// The inner products of the columns of the model's terms, `extra` terms, the starts and the residual.
    ///
    /// The rows are split before each of `cuts`. There is one matrix for each part, and a last for the leads.
    pub fn products(&self, extra: &[usize], cuts: &[usize]) -> Result<Vec<Array2<f64>>, Stopped> {
        let regression = self.regression;
        let (terms, starts) = ([&self.fit.terms, extra].concat(), regression.starts(self.step));
        let width = terms.len() + starts.len() + 1;
        let mut sums = vec![Array2::zeros((width, width)); cuts.len() + 2];
        let edges = [&[0], cuts, &[regression.samples()]].concat();
        self.sweep(&terms, true, &regression.records, |rows, block| {
            let outputs = regression.library.outputs;
            let within = |row: usize| (row.clamp(rows.start, rows.end) - rows.start) * outputs;
            for (sum, ends) in sums.iter_mut().zip(edges.windows(2)) {
                let (first, end) = (within(ends[0]), within(ends[1]));
                if first < end {
                    let part = block.slice(s![first..end, ..]);
                    general_mat_mul(1.0, &part.t(), &part, 1.0, sum);
                }
            }
        })?;
        self.add_leads(&mut sums[cuts.len() + 1]);
        Ok(sums)
    }

    /// The first `samples` rows of each record, with the columns of the terms, the starts and the residual.
    pub fn rows(&self, samples: usize) -> Result<Vec<Vec<f64>>, Stopped> {
        let first_rows = |record: &Range<usize>| {
            let (stretch, mut rows) = (record.start..record.end.min(record.start + samples), Vec::new());
            self.sweep(&self.fit.terms, true, &[stretch], |_, block| rows.extend(block)).map(|()| rows)
        };
        self.regression.records.iter().map(first_rows).collect()
    }

    fn add_leads(&self, sums: &mut Array2<f64>) {
        let (starts, last) = (self.regression.starts(self.step), sums.nrows() - 1);
        for (column, &(place, record, state)) in (last - starts.len()..).zip(&starts) {
            let (weight, change) = (self.regression.start_weight(record, state).powi(2), self.fit.starts[place]);
            sums[[column, column]] += weight;
            sums[[column, last]] += weight * change;
            sums[[last, column]] += weight * change;
            sums[[last, last]] += weight * change * change;
        }
    }

    /// What is needed to predict the gain from adding or swapping in each candidate, from about `most_rows` rows.
    pub fn survey(&self, candidates: &[usize], most_rows: usize) -> Result<Survey, Stopped> {
        let records = &self.regression.records;
        let stretches: Vec<_> = match self.regression.samples().div_ceil(most_rows) {
            1 => records.clone(),
            stride => records.iter().flat_map(|rows| blocks(rows.clone(), ROWS_IN_STRETCH)).step_by(stride).collect(),
        };
        let mut blocks = Vec::new();
        self.sweep(&self.fit.terms, true, &stretches, |_, block| blocks.push(block.to_owned()))?;
        let width = blocks[0].ncols();
        let mut own = Array2::zeros((width, width));
        blocks.iter().for_each(|block| general_mat_mul(1.0, &block.t(), block, 1.0, &mut own));
        self.add_leads(&mut own);

        let tasks: Vec<_> = candidates.chunks(TERMS_IN_TASK).collect();
        let found = in_parallel(tasks.len(), |task| {
            self.cancel.check()?;
            let (mut cross, mut squares) = (Array2::zeros((width, tasks[task].len())), vec![0.0; tasks[task].len()]);
            let mut others = blocks.iter();
            self.sweep(tasks[task], false, &stretches, |_, block| {
                general_mat_mul(1.0, &others.next().expect("the same blocks").t(), &block, 1.0, &mut cross);
                for row in block.as_slice().expect("whole rows").chunks_exact(squares.len()) {
                    squares.iter_mut().zip(row).for_each(|(sum, value)| *sum += value * value);
                }
            })?;
            Ok((cross, squares))
        });
        let mut survey = Survey { own, cross: Array2::zeros((0, width)), squares: Vec::new() };
        for found in found {
            let (cross, squares) = found?;
            survey.cross.append(ndarray::Axis(0), cross.t()).expect("equal widths");
            survey.squares.extend(squares);
        }
        Ok(survey)
    }

    /// Shows the weighted columns of some terms, a block at a time, with a row for each sample and output.
    ///
    /// With `is_own`, the columns of the starts and the residual follow. Each stretch begins at rest.
    fn sweep(
        &self,
        terms: &[usize],
        is_own: bool,
        stretches: &[Range<usize>],
        mut see: impl FnMut(Range<usize>, ArrayView2<f64>),
    ) -> Result<(), Stopped> {
        let (regression, library) = (self.regression, &self.regression.library);
        let (outputs, present) = (library.outputs, self.outputs());
        let past = if regression.runs_free { present } else { &regression.signals };
        let columns = Columns { regression, past, present, functions: &self.functions };
        let starts = if is_own { regression.starts(self.step) } else { Vec::new() };
        let width = terms.len() + starts.len() + usize::from(is_own);
        let partials: Vec<_> = self.step.partials.iter().zip(&self.series[2 * outputs..]).collect();
        let depth =
            partials.iter().map(|((_, state), _)| state.lag).chain(starts.iter().map(|s| s.2.lag)).max().unwrap_or(0);
        let sample = outputs * width;

        let (mut cells, mut weighted) =
            (vec![0.0; (depth + ROWS_IN_BLOCK) * sample], vec![0.0; ROWS_IN_BLOCK * sample]);
        let mut values = [0.0; ROWS_IN_BLOCK];
        for stretch in stretches {
            cells[..depth * sample].fill(0.0);
            for (column, &(_, record, state)) in (terms.len()..).zip(&starts) {
                let is_here = regression.records[record].start == stretch.start;
                cells[(depth - state.lag) * sample + state.signal * width + column] = f64::from(is_here);
            }
            for rows in blocks(stretch.clone(), ROWS_IN_BLOCK) {
                self.cancel.check()?;
                let (values, weighted) = (&mut values[..rows.len()], &mut weighted[..rows.len() * sample]);
                vectorized(
                    #[inline(always)]
                    || {
                        let fresh = &mut cells[depth * sample..];
                        fresh.fill(0.0);
                        for (column, &term) in terms.iter().enumerate() {
                            let output = library.terms[term].output;
                            values.copy_from_slice(&self.series[outputs + output][rows.clone()]);
                            columns.multiply(term, &rows, values);
                            for (row, &value) in fresh.chunks_exact_mut(sample).zip(&*values) {
                                row[output * width + column] = value;
                            }
                        }
                        for (place, row) in rows.clone().enumerate() {
                            let (before, now) = cells.split_at_mut((depth + place) * sample);
                            for &(&(output, Lag { signal, lag }), partial) in &partials {
                                let earlier = &before[(depth + place - lag) * sample + signal * width..][..width];
                                add_multiple(&mut now[output * width..][..width], partial[row], earlier);
                            }
                            for (output, present) in present.iter().enumerate() {
                                let weight = regression.weights[output][row];
                                let target = &mut weighted[place * sample + output * width..][..width];
                                for (target, value) in target.iter_mut().zip(&now[output * width..]) {
                                    *target = weight * value;
                                }
                                if is_own {
                                    target[width - 1] = weight * (present[row] - regression.signals[output][row]);
                                }
                            }
                        }
                    },
                );
                cells.copy_within(rows.len() * sample..(rows.len() + depth) * sample, 0);
                // A start's effect dies away, and products of what is left of it would be slow subnormal numbers.
                cells[..depth * sample].iter_mut().filter(|cell| cell.abs() < 1e-100).for_each(|cell| *cell = 0.0);
                see(rows.clone(), ArrayView2::from_shape((rows.len() * outputs, width), weighted).expect("whole rows"));
            }
        }
        Ok(())
    }
}

//! The terms' values along the records, made a block at a time so that the whole matrix is never held.

use std::ops::Range;

use freerun_kernel::vectors::{dot, four_dots, vectorized};
use freerun_kernel::{Kernel, Recurrence, Shape, Step, Trace};
use freerun_search::Stopped;

use super::regression::Regression;
use super::step::{BLOCK, blocks};
use crate::cancel::Cancel;
use crate::parallel::in_parallel;

/// Sums are shared out in a number of parts that depends on the records alone, so threads change nothing.
const MOST_PARTS: usize = 32;
/// The factors of this many rows stay in the cache while every term is formed from them.
const ROWS_IN_PRODUCT: usize = 512;

/// The user's functions along the records, given the outputs to read.
pub(crate) fn function_values(regression: &Regression, outputs: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let library = &regression.library;
    let Some(functions) = &library.functions else { return Vec::new() };
    let shape = Shape { parameters: 0, states: 0, inputs: library.lags.len() };
    let recurrence = Recurrence::new(shape, |v| Step { next: Vec::new(), outputs: functions.call(v.graph, v.inputs) });
    let kernel = Kernel::new(&recurrence, regression.backend);
    let columns = Columns { regression, past: outputs, present: outputs, functions: &[] };
    let mut values = vec![vec![0.0; regression.samples()]; functions.result_count()];
    let (mut batch, mut trace, mut rows) = (kernel.batch(1), Trace::default(), Vec::new());
    for block in regression.records.iter().flat_map(|record| blocks(record.clone(), BLOCK)) {
        let lags: Vec<_> = (0..shape.inputs).map(|lag| columns.factor(lag, &block)).collect();
        rows.clear();
        rows.extend((0..block.len()).flat_map(|row| lags.iter().map(move |lag| lag[row])));
        kernel.run(&mut batch, &rows, block.len(), &mut trace);
        for (function, values) in values.iter_mut().enumerate() {
            let series = trace.series(0, function);
            values[block.clone()].iter_mut().enumerate().for_each(|(step, value)| *value = series(step));
        }
    }
    values
}

#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    pub regression: &'a Regression,
    /// The outputs, as they are fed back.
    pub past: &'a [Vec<f64>],
    /// The outputs, as the terms of a denominator have them at lag zero.
    pub present: &'a [Vec<f64>],
    pub functions: &'a [Vec<f64>],
}

impl<'a> Columns<'a> {
    pub fn measured(regression: &'a Regression, functions: &'a [Vec<f64>]) -> Self {
        Self { regression, past: &regression.signals, present: &regression.signals, functions }
    }

    #[inline(always)]
    fn factor(&self, factor: usize, rows: &Range<usize>) -> &'a [f64] {
        let library = &self.regression.library;
        let Some(lag) = library.lags.get(factor) else {
            return &self.functions[factor - library.lags.len()][rows.clone()];
        };
        let outputs = if lag.lag == 0 { self.present } else { self.past };
        let signals = if lag.signal < library.outputs { outputs } else { &self.regression.signals };
        &signals[lag.signal][rows.start - lag.lag..rows.end - lag.lag]
    }

    /// Multiplies `values` by a term.
    #[inline(always)]
    pub fn multiply(&self, term: usize, rows: &Range<usize>, values: &mut [f64]) {
        for &factor in &self.regression.library.terms[term].factors {
            values.iter_mut().zip(self.factor(factor, rows)).for_each(|(value, factor)| *value *= factor);
        }
    }

    /// A term's weighted column.
    pub fn column(&self, term: usize, rows: Range<usize>) -> Vec<f64> {
        let mut values = self.regression.weights[self.regression.library.terms[term].output][rows.clone()].to_vec();
        self.multiply(term, &rows, &mut values);
        values
    }

    /// An output's weighted measurements.
    pub fn target(&self, output: usize, rows: Range<usize>) -> Vec<f64> {
        let weights = &self.regression.weights[output][rows.clone()];
        weights.iter().zip(&self.regression.signals[output][rows]).map(|(weight, value)| weight * value).collect()
    }

    /// For each term, the sum over the span of `vector` times the term, or with `SQUARED` times its square.
    pub fn products<const SQUARED: bool>(
        &self,
        terms: &[usize],
        vector: &[f64],
        cancel: &Cancel,
    ) -> Result<Vec<f64>, Stopped> {
        let span = self.regression.span();
        let size = span.len().div_ceil(MOST_PARTS).next_multiple_of(2 * ROWS_IN_PRODUCT);
        let (parts, groups): (Vec<_>, _) = (blocks(span.clone(), size).collect(), self.groups(terms));
        let sums = in_parallel(parts.len(), |part| {
            let (mut sums, mut stack, mut squares) = (vec![0.0; terms.len()], Vec::new(), Vec::new());
            for rows in blocks(parts[part].clone(), ROWS_IN_PRODUCT) {
                cancel.check()?;
                let count = self.regression.library.lags.len() + self.functions.len();
                let mut factors: Vec<_> = (0..count).map(|factor| self.factor(factor, &rows)).collect();
                if SQUARED {
                    squares.clear();
                    factors.iter().for_each(|factor| squares.extend(factor.iter().map(|value| value * value)));
                    factors = squares.chunks(rows.len()).collect();
                }
                let vector = &vector[rows.start - span.start..rows.end - span.start];
                vectorized(
                    #[inline(always)]
                    || add_products(&groups, &factors, vector, &mut stack, &mut sums),
                );
            }
            Ok(sums)
        });
        let sums = sums.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok((0..terms.len()).map(|term| sums.iter().map(|sums| sums[term]).sum()).collect())
    }

    fn groups(&self, terms: &[usize]) -> Vec<Group<'a>> {
        let mut groups: Vec<Group> = Vec::new();
        for &term in terms {
            let factors = &self.regression.library.terms[term].factors;
            let (stem, last) = factors.split_at(factors.len().saturating_sub(1));
            match groups.last_mut() {
                Some(group) if group.stem == stem && !last.is_empty() && !group.lasts.is_empty() => {
                    group.lasts.extend(last);
                }
                before => {
                    let shared = before.map_or(0, |g| g.stem.iter().zip(stem).take_while(|(a, b)| a == b).count());
                    groups.push(Group { stem, shared, lasts: last.to_vec() });
                }
            }
        }
        groups
    }
}

/// Neighbouring terms that differ only in their last factor. With no last factors, it is the constant.
struct Group<'a> {
    stem: &'a [usize],
    /// How much of the stem the group before has too.
    shared: usize,
    lasts: Vec<usize>,
}

/// `stack` keeps `vector` times each leading part of a stem, so a term costs about one multiplication a row.
#[inline(always)]
fn add_products(groups: &[Group], factors: &[&[f64]], vector: &[f64], stack: &mut Vec<f64>, sums: &mut [f64]) {
    let (rows, mut place) = (vector.len(), 0);
    stack.resize(rows * (1 + groups.iter().map(|group| group.stem.len()).max().unwrap_or(0)), 0.0);
    stack[..rows].copy_from_slice(vector);
    for group in groups {
        for level in group.shared..group.stem.len() {
            let (below, above) = stack[level * rows..].split_at_mut(rows);
            for ((above, below), factor) in above.iter_mut().zip(below).zip(factors[group.stem[level]]) {
                *above = *below * factor;
            }
        }
        let stem = &stack[group.stem.len() * rows..][..rows];
        let (fours, rest) = group.lasts.as_chunks::<4>();
        for four in fours {
            for product in four_dots(stem, four.map(|last| factors[last])) {
                sums[place] += product;
                place += 1;
            }
        }
        for &last in rest {
            sums[place] += dot(stem, factors[last]);
            place += 1;
        }
        if group.lasts.is_empty() {
            sums[place] += stem.iter().sum::<f64>();
            place += 1;
        }
    }
}

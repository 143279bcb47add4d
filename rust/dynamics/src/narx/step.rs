//! Some terms as a recurrence, whose parameters are their coefficients.

use std::ops::Range;
use std::sync::Arc;

use freerun_kernel::{self as kernel, Backend, Batch, Expr, Kernel, Op, Recurrence, Shape, Trace, Variables};
use freerun_search::Stopped;

use super::library::{Lag, Library};
use crate::cancel::Cancel;

/// Rows are run this many at a time, so that their trace stays in the cache.
pub(crate) const BLOCK: usize = 256;

pub struct Step {
    library: Arc<Library>,
    pub(crate) kernel: Kernel,
    /// What each state holds. The past outputs come first.
    pub(crate) states: Vec<Lag>,
    /// For each nonzero `dy[k] / dy[k - lag]` among the kernel's outputs: of which output, and by which past one.
    pub(crate) partials: Vec<(usize, Lag)>,
}

impl Step {
    /// A step that gives the outputs.
    pub fn new(library: Arc<Library>, terms: &[usize], backend: Backend) -> Self {
        let (recurrence, states) = recurrence(&library, terms);
        let plain = Recurrence::new(recurrence.shape(), |v| {
            let mut step = recurrence.call(v);
            step.outputs.truncate(library.outputs);
            step
        });
        Self { kernel: Kernel::new(&plain, backend), library, states, partials: Vec::new() }
    }

    /// A step that gives the outputs, their denominators' reciprocals and their Jacobian by the past outputs.
    ///
    /// Its last state is the cost.
    pub(crate) fn for_fitting(library: Arc<Library>, terms: &[usize], backend: Backend) -> Self {
        let (recurrence, states) = recurrence(&library, terms);
        let (shape, mut partials) = (recurrence.shape(), Vec::new());
        let past_outputs = states.partition_point(|state| state.signal < library.outputs);
        let fitting = Recurrence::new(Shape { states: shape.states + 1, ..shape }, |v| {
            let inner = Variables { states: &v.states[..shape.states], ..v };
            let mut step = recurrence.call(inner);
            step.next.push((0..library.outputs).fold(v.states[shape.states], |cost, output| {
                let error = (step.outputs[output] - v.inputs[output]) * v.inputs[library.weight_place(output)];
                cost + error * error
            }));
            let jacobian = recurrence.state_jacobian(inner, past_outputs);
            for (output, row) in jacobian[shape.states..][..library.outputs].iter().enumerate() {
                // The latest comes last, so that the next sample waits on as little as it can.
                for (partial, &state) in row.iter().zip(&states).rev() {
                    partials.extend(partial.map(|_| (output, state)));
                    step.outputs.extend(*partial);
                }
            }
            step
        });
        Self { kernel: Kernel::new(&fitting, backend), library, states, partials }
    }

    /// Sets a lane to go on from the row `start`, with the rows before it as its history.
    pub(crate) fn load(&self, batch: &mut Batch, lane: usize, coefficients: &[f64], rows: &[f64], start: usize) {
        let (library, size) = (&self.library, self.library.row_size());
        coefficients.iter().enumerate().for_each(|(index, &value)| batch.set(lane, index, value));
        for (index, &Lag { signal, lag }) in self.states.iter().enumerate() {
            let is_measured = signal < library.outputs + library.inputs;
            let value = if is_measured { rows[(start - lag) * size + signal] } else { 0.0 };
            batch.set(lane, coefficients.len() + index, value);
        }
    }

    /// Runs through some rows, and shows each block's trace.
    pub(crate) fn advance(
        &self,
        batch: &mut Batch,
        rows: &[f64],
        range: Range<usize>,
        cancel: &Cancel,
        mut see: impl FnMut(Range<usize>, &Trace),
    ) -> Result<(), Stopped> {
        let (size, mut trace) = (self.library.row_size(), Trace::default());
        for block in blocks(range, BLOCK) {
            cancel.check()?;
            self.kernel.run(batch, &rows[block.start * size..block.end * size], block.len(), &mut trace);
            see(block, &trace);
        }
        Ok(())
    }

    /// The outputs for each row after the lead, row after row.
    pub fn simulate(&self, coefficients: &[f64], rows: &[f64], cancel: &Cancel) -> Result<Vec<f64>, Stopped> {
        let (lead, outputs) = (self.library.lead(), self.library.outputs);
        let count = rows.len() / self.library.row_size();
        let (mut batch, mut found) = (self.kernel.batch(1), vec![0.0; (count - lead) * outputs]);
        self.load(&mut batch, 0, coefficients, rows, lead);
        self.advance(&mut batch, rows, lead..count, cancel, |block, trace| {
            for output in 0..outputs {
                let series = trace.series(0, output);
                let places = found[(block.start - lead) * outputs + output..].iter_mut().step_by(outputs);
                places.zip(0..block.len()).for_each(|(place, step)| *place = series(step));
            }
        })?;
        Ok(found)
    }

    /// The same, but each row runs free from `horizon` rows before it. `open_loop` is `rows` with nothing fed back.
    pub fn predict(
        &self,
        coefficients: &[f64],
        rows: &[f64],
        open_loop: &[f64],
        horizon: usize,
        cancel: &Cancel,
    ) -> Result<Vec<f64>, Stopped> {
        let (lead, outputs, size) = (self.library.lead(), self.library.outputs, self.library.row_size());
        let (mut guided, mut trace, mut found) = (self.kernel.batch(1), Trace::default(), Vec::new());
        self.load(&mut guided, 0, coefficients, rows, lead);
        let mut free = guided.clone();
        for start in lead..=(rows.len() / size).saturating_sub(horizon).max(lead) {
            cancel.check()?;
            let steps = horizon.min(rows.len() / size - start);
            free.copy_values_from(&guided);
            self.kernel.run(&mut free, &open_loop[start * size..][..steps * size], steps, &mut trace);
            for step in if start == lead { 0 } else { steps - 1 }..steps {
                found.extend((0..outputs).map(|output| trace.series(0, output)(step)));
            }
            self.kernel.run(&mut guided, &rows[start * size..][..size], 1, &mut trace);
        }
        Ok(found)
    }
}

pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Its outputs are the model's, and then the reciprocal of each one's denominator.
fn recurrence(library: &Library, terms: &[usize]) -> (Recurrence, Vec<Lag>) {
    let (outputs, reach) = (library.outputs, library.reach(terms));
    let states: Vec<_> =
        reach.iter().enumerate().flat_map(|(signal, &most)| (1..=most).map(move |lag| Lag { signal, lag })).collect();
    let shape = Shape { parameters: terms.len(), states: states.len(), inputs: library.row_size() };
    let recurrence = Recurrence::new(shape, |v| {
        let (zero, one) = (v.graph.number(0.0), v.graph.number(1.0));
        let past = |wanted: Lag| match wanted.lag {
            0 if wanted.signal < outputs => one,
            0 => v.inputs[wanted.signal],
            lag if lag <= reach[wanted.signal] => v.states[reach[..wanted.signal].iter().sum::<usize>() + lag - 1],
            _ => zero,
        };
        let mut factors: Vec<_> = library.lags.iter().map(|&lag| past(lag)).collect();
        let own = library.functions.as_ref().map(|functions| functions.call(v.graph, &factors));
        factors.extend(own.into_iter().flatten());

        // Adding the terms with the latest outputs last shortens the wait from one sample to the next.
        let latest = |term: usize| {
            let lags = library.terms[term].factors.iter().map(|&factor| library.lags.get(factor));
            lags.map(|lag| lag.map_or(1, |lag| if lag.signal < outputs { lag.lag } else { usize::MAX })).min()
        };
        let mut order: Vec<_> = (0..terms.len()).collect();
        order.sort_by_key(|&place| std::cmp::Reverse(latest(terms[place]).unwrap_or(usize::MAX)));
        let (mut numerators, mut denominators) = (vec![zero; outputs], vec![one; outputs]);
        for place in order {
            let term = &library.terms[terms[place]];
            let product = term.factors.iter().map(|&factor| factors[factor]).reduce(|a, b| a * b).unwrap_or(one);
            if term.factors.iter().any(|&factor| library.is_present_output(factor)) {
                denominators[term.output] = denominators[term.output] - v.parameters[place] * product;
            } else {
                numerators[term.output] = numerators[term.output] + v.parameters[place] * product;
            }
        }

        let values: Vec<Expr> = numerators.iter().zip(&denominators).map(|(&a, &b)| a / b).collect();
        let is_fed = |output: usize| zero.with(Op::Less, v.inputs[library.weight_place(output) + outputs]);
        let next = states.iter().map(|&Lag { signal, lag }| match signal.checked_sub(outputs + library.inputs) {
            _ if lag > 1 => past(Lag { signal, lag: lag - 1 }),
            Some(output) => is_fed(output).select(v.inputs[output] - values[output], 0.0),
            None if signal < outputs => is_fed(signal).select(v.inputs[signal], values[signal]),
            None => v.inputs[signal],
        });
        let reciprocals = denominators.iter().map(|&denominator| one / denominator);
        kernel::Step { next: next.collect(), outputs: values.iter().copied().chain(reciprocals).collect() }
    });
    (recurrence, states)
}

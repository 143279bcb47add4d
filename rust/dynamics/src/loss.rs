//! How an error counts towards the cost.
//!
//! A loss is stated as a signed residual whose square is the cost, so Gauss-Newton steps serve every loss.

use freerun_kernel::{Expr, Op, Recurrence, Shape, Step, Variables};

#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Squares,
    /// Squares up to each output's threshold, and a straight line beyond it.
    Huber(Vec<f64>),
    /// Squares, with the sums that a likelihood needs for noise that remembers this many samples.
    Coloured(usize),
}

impl Loss {
    fn residual<'g>(&self, output: usize, error: Expr<'g>) -> Expr<'g> {
        match self {
            Self::Squares | Self::Coloured(_) => error,
            Self::Huber(thresholds) => {
                let (size, threshold) = (error.then(Op::Abs), thresholds[output]);
                let beyond = error.then(Op::Sign) * (threshold * (size + size - threshold)).then(Op::Sqrt);
                size.with(Op::LessEqual, threshold).select(error, beyond)
            }
        }
    }

    /// Makes `step` output its residuals. Each row then ends with a measurement and a weight per output.
    pub(crate) fn append_to(&self, step: &Recurrence, outputs: usize) -> Recurrence {
        let shape = step.shape();
        Recurrence::new(Shape { inputs: shape.inputs + 2 * outputs, ..shape }, |v| {
            let (inputs, targets) = v.inputs.split_at(shape.inputs);
            let Step { next, outputs } = step.call(Variables { inputs, ..v });
            let residual =
                |output: usize| targets[2 * output + 1] * self.residual(output, outputs[output] - targets[2 * output]);
            Step { next, outputs: (0..outputs.len()).map(residual).collect() }
        })
    }

    /// Sums the squares of a recurrence's residuals in one more state, in place of storing them.
    ///
    /// For coloured noise, each output's sums of products at lags from zero up follow, with its latest residuals.
    pub(crate) fn summed(&self, residuals: &Recurrence, outputs: usize) -> Recurrence {
        let shape = residuals.shape();
        let each = if let Self::Coloured(lags) = self { 2 * lags + 1 } else { 0 };
        Recurrence::new(Shape { states: shape.states + 1 + outputs * each, ..shape }, |v| {
            let (states, sums) = v.states.split_at(shape.states);
            let Step { mut next, outputs: errors } = residuals.call(Variables { states, ..v });
            next.push(errors.iter().fold(sums[0], |sum, &error| sum + error * error));
            for (output, own) in sums[1..].chunks(each.max(1)).enumerate() {
                let (products, latest) = own.split_at(each / 2 + 1);
                let is_unseen = v.inputs[shape.inputs - 2 * (outputs - output) + 1].with(Op::Equal, 0.0);
                let lagged = || std::iter::once(&errors[output]).chain(latest);
                next.extend(products.iter().zip(lagged()).map(|(&sum, &past)| sum + errors[output] * past));
                next.extend(latest.iter().zip(lagged()).map(|(&old, &new)| is_unseen.select(old, new)));
            }
            Step { next, outputs: Vec::new() }
        })
    }
}

//! How an error counts towards the cost.
//!
//! A loss is stated as a signed residual whose square is the cost, so Gauss-Newton steps serve every loss.

use freerun_kernel::{Expr, Op, Recurrence, Shape, Step, Variables};

#[derive(Clone, Debug, PartialEq)]
pub enum Loss {
    Squares,
    /// Squares up to each output's threshold, and a straight line beyond it.
    Huber(Vec<f64>),
}

impl Loss {
    fn residual<'g>(&self, output: usize, error: Expr<'g>) -> Expr<'g> {
        match self {
            Self::Squares => error,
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
}

/// Sums the squares of a recurrence's outputs in one more state, in place of storing them.
pub(crate) fn summed_squares(residuals: &Recurrence) -> Recurrence {
    let shape = residuals.shape();
    Recurrence::new(Shape { states: shape.states + 1, ..shape }, |v| {
        let (states, sum) = (&v.states[..shape.states], v.states[shape.states]);
        let Step { mut next, outputs } = residuals.call(Variables { states, ..v });
        next.push(outputs.into_iter().fold(sum, |sum, residual| sum + residual * residual));
        Step { next, outputs: Vec::new() }
    })
}

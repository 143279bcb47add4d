//! A model's equations, as its user stated them.

use freerun_kernel::{Expr, Function, Op, Shape};

/// One line of a listing. An operation refers to earlier lines.
#[derive(Clone, Debug)]
pub enum Term {
    Number(f64),
    /// Counting the parameters, then the states, then the inputs.
    Variable(usize),
    Apply(String, Vec<usize>),
}

#[derive(Debug, thiserror::Error)]
pub enum EquationsError {
    #[error("node {line} has the unknown operation {name:?}")]
    UnknownOperation { line: usize, name: String },
    #[error("node {line} gives {given} arguments to {name:?}, which takes {arity}")]
    WrongArity { line: usize, name: String, given: usize, arity: usize },
    #[error("node {0} refers to something that is not defined before it")]
    Undefined(usize),
    #[error("there must be one update and one pair of limits for each state, and an output, all defined")]
    WrongResults,
}

#[derive(Clone, Debug)]
pub struct Equations {
    pub shape: Shape,
    /// Each state's derivative, or its next value.
    pub update: Function,
    pub observe: Function,
    /// Each state's range, infinite where it has none.
    pub limits: Vec<(f64, f64)>,
}

impl Equations {
    /// Checks a listing, which may have come from a file. `updates` and `outputs` name its lines.
    pub fn from_listing(
        shape: Shape,
        listing: &[Term],
        updates: &[usize],
        outputs: &[usize],
        limits: Vec<(f64, f64)>,
    ) -> Result<Self, EquationsError> {
        let ops: Vec<_> =
            (0..listing.len()).map(|line| check(shape, line, &listing[line])).collect::<Result<_, _>>()?;
        let all_defined = updates.iter().chain(outputs).all(|&line| line < listing.len());
        if !all_defined || updates.len() != shape.states || limits.len() != shape.states || outputs.is_empty() {
            return Err(EquationsError::WrongResults);
        }
        let function = |results: &[usize]| {
            Function::new(shape.arity(), |graph, variables| {
                let mut lines: Vec<Expr> = Vec::with_capacity(listing.len());
                for (term, &op) in listing.iter().zip(&ops) {
                    lines.push(match term {
                        Term::Number(value) => graph.number(*value),
                        Term::Variable(index) => variables[*index],
                        Term::Apply(_, arguments) => {
                            graph.apply(op, &arguments.iter().map(|&a| lines[a]).collect::<Vec<_>>())
                        }
                    });
                }
                results.iter().map(|&line| lines[line]).collect()
            })
        };
        Ok(Self { shape, update: function(updates), observe: function(outputs), limits })
    }

    /// Whether a result can jump as a parameter or a state moves. Tangents are then not to be trusted.
    pub fn switches(&self) -> bool {
        [&self.update, &self.observe].iter().any(|function| function.jumps_with(|index| index < self.shape.values()))
    }

    /// Whether a result can jump at all, if only as an input or the time moves.
    pub fn jumps(&self) -> bool {
        self.update.jumps_with(|_| true) || self.switches()
    }

    pub(crate) fn has_limits(&self, state: usize) -> bool {
        self.limits[state].0.is_finite() || self.limits[state].1.is_finite()
    }

    /// Whether each state is on a limit, and heading past it.
    pub(crate) fn pinned<'g>(&self, states: &[Expr<'g>], slopes: &[Expr<'g>]) -> Vec<Expr<'g>> {
        let is_pinned = |(state, (&x, &slope)): (usize, (&Expr<'g>, &Expr<'g>))| {
            let (low, high) = self.limits[state];
            let zero = x.graph.number(0.0);
            let below = x.with(Op::LessEqual, low).with(Op::And, slope.with(Op::Less, 0.0));
            let above = x.graph.number(high).with(Op::LessEqual, x).with(Op::And, zero.with(Op::Less, slope));
            if self.has_limits(state) { below.with(Op::Or, above) } else { zero }
        };
        states.iter().zip(slopes).enumerate().map(is_pinned).collect()
    }

    /// Brings states within their limits. A NaN stays, so that a divergence is never hidden.
    pub(crate) fn limited<'g>(&self, states: Vec<Expr<'g>>) -> Vec<Expr<'g>> {
        let limit = |(x, &(low, high)): (Expr<'g>, &(f64, f64))| {
            // In this order a state that lies on a limit keeps its tangent.
            let x = if low.is_finite() { x.with(Op::Max, low) } else { x };
            if high.is_finite() { x.graph.number(high).with(Op::Min, x) } else { x }
        };
        states.into_iter().zip(&self.limits).map(limit).collect()
    }
}

/// The line's operation. A number or a variable is only copied.
fn check(shape: Shape, line: usize, term: &Term) -> Result<Op, EquationsError> {
    match term {
        Term::Variable(index) if *index >= shape.arity() => Err(EquationsError::Undefined(line)),
        Term::Apply(_, arguments) if arguments.iter().any(|&a| a >= line) => Err(EquationsError::Undefined(line)),
        Term::Apply(name, arguments) => {
            let op: Op = name.parse().map_err(|_| EquationsError::UnknownOperation { line, name: name.clone() })?;
            let (given, arity) = (arguments.len(), op.arity());
            if given == arity {
                Ok(op)
            } else {
                Err(EquationsError::WrongArity { line, name: name.clone(), given, arity })
            }
        }
        _ => Ok(Op::Copy),
    }
}

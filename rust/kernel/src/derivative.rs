//! Forward derivatives: each node gains a tangent, built from its arguments' tangents.
//!
//! Jumps (`select`, `sign`, `floor`) are differentiated branch by branch, so these derivatives miss the
//! movement of a switch. Callers check [`Function::jumps_with`] first.

use std::ops::Range;

use crate::function::Function;
use crate::graph::{Expr, Graph, Node};
use crate::op::Op;

/// `None` is a tangent known to be zero, which saves work and keeps `0 * inf` out of the graph.
type Tangent<'g> = Option<Expr<'g>>;

impl Function {
    /// Inlines the function, and returns its results with their derivatives along `direction`.
    pub fn call_with_tangents<'g>(
        &self,
        graph: &'g Graph,
        arguments: &[Expr<'g>],
        direction: &[Tangent<'g>],
    ) -> (Vec<Expr<'g>>, Vec<Tangent<'g>>) {
        let mut values = Vec::with_capacity(self.nodes.len());
        let mut tangents: Vec<Tangent> = Vec::with_capacity(self.nodes.len());
        // A tangent is made right after its value, so that neither waits long in a register.
        for &node in &self.nodes {
            let (value, derivative) = match node {
                Node::Variable(index) => (arguments[index], direction[index]),
                Node::Apply(op, ids) => {
                    let operands = ids.map(|id| values[id]);
                    let value = graph.apply(op, &operands[..op.arity()]);
                    (value, tangent(op, value, operands, ids.map(|id| tangents[id])))
                }
                constant => (graph.insert(constant), None),
            };
            values.push(value);
            tangents.push(derivative);
        }
        (self.pick_results(&values), self.pick_results(&tangents))
    }

    /// A row for each result, with its derivative by each of the `chosen` arguments.
    pub fn jacobian<'g>(
        &self,
        graph: &'g Graph,
        arguments: &[Expr<'g>],
        chosen: Range<usize>,
    ) -> Vec<Vec<Tangent<'g>>> {
        let mut rows = vec![Vec::new(); self.results.len()];
        for column in chosen {
            let direction: Vec<_> =
                (0..arguments.len()).map(|index| (index == column).then(|| graph.number(1.0))).collect();
            rows.iter_mut()
                .zip(self.call_with_tangents(graph, arguments, &direction).1)
                .for_each(|(row, derivative)| row.push(derivative));
        }
        rows
    }
}

fn tangent<'g>(op: Op, value: Expr<'g>, [a, b, _]: [Expr<'g>; 3], [da, db, dc]: [Tangent<'g>; 3]) -> Tangent<'g> {
    // An infinite derivative at zero, times a zero tangent, would poison a run that merely starts from rest.
    let zero_at_origin = |derivative: Expr<'g>| a.with(Op::Equal, 0.0).select(0.0, derivative);
    match op {
        Op::Add => sum(da, db),
        Op::Sub => sum(da, db.map(|db| -db)),
        Op::Mul => sum(da.map(|da| da * b), db.map(|db| a * db)),
        Op::Div => sum(da, db.map(|db| -(value * db))).map(|top| top / b),
        Op::Neg => da.map(|da| -da),
        Op::Abs => da.map(|da| da.with(Op::BitXor, a.with(Op::BitAnd, -0.0))),
        Op::Sqrt => da.map(|da| da * zero_at_origin(0.5 / value)),
        // Ties go opposite ways, so that clipped ramps laid end to end have one derivative at each knot.
        Op::Min => choice(a.with(Op::Less, b), da, db),
        Op::Max => choice(a.with(Op::Less, b), db, da),
        Op::Select => choice(a, db, dc),
        Op::Exp => da.map(|da| da * value),
        Op::Expm1 => da.map(|da| da * (value + 1.0)),
        Op::Log => da.map(|da| da / a),
        Op::Log1p => da.map(|da| da / (a + 1.0)),
        Op::Sin => da.map(|da| da * a.then(Op::Cos)),
        Op::Cos => da.map(|da| -(da * a.then(Op::Sin))),
        Op::Tanh => da.map(|da| da * (1.0 - value * value)),
        Op::Atan2 => sum(da.map(|da| da * b), db.map(|db| -(a * db))).map(|top| top / (a * a + b * b)),
        Op::Pow => sum(
            da.map(|da| da * a.with(Op::Equal, 0.0).select(b.with(Op::Equal, 1.0), b * value / a)),
            db.map(|db| db * zero_at_origin(value * a.then(Op::Abs).then(Op::Log))),
        ),
        // This comes only from the rule for `Abs`, where one argument is a bare sign with no tangent.
        Op::BitXor => sum(da.map(|da| da.with(op, b)), db.map(|db| db.with(op, a))),
        Op::BitAnd | Op::Sign | Op::Floor => None,
        _ if op.gives_truth() => None,
        _ => unreachable!("{op:?} appears only after lowering, and derivatives are taken before"),
    }
}

fn sum<'g>(a: Tangent<'g>, b: Tangent<'g>) -> Tangent<'g> {
    a.zip(b).map(|(a, b)| a + b).or(a).or(b)
}

fn choice<'g>(condition: Expr<'g>, a: Tangent<'g>, b: Tangent<'g>) -> Tangent<'g> {
    let or_zero = |tangent: Tangent<'g>| tangent.unwrap_or_else(|| condition.graph.number(0.0));
    a.or(b).map(|_| condition.select(or_zero(a), or_zero(b)))
}

//! Evaluating a function with its switches part of the way between their two sides.

use crate::function::Function;
use crate::graph::{Expr, Graph, Node};
use crate::op::Op;

/// An ordering comparison, or a `sign`, in one evaluation of a function.
#[derive(Clone, Copy)]
pub struct Switch<'g> {
    /// Passes through zero where the switch changes.
    pub margin: Expr<'g>,
    /// Whether the comparison holds, or the sign's argument is not negative.
    pub is_on: Expr<'g>,
    pub band: Option<Band<'g>>,
}

/// A comparison of `abs(x)`. A step can pass right through it, and end as it began.
#[derive(Clone, Copy)]
pub struct Band<'g> {
    /// Zero in the middle of the band.
    pub offset: Expr<'g>,
    pub is_inside: Expr<'g>,
    /// The margin from the band's other edge.
    pub far_margin: Expr<'g>,
}

/// While `applies`, a switch is `weight` of the way from off to on, whatever its arguments.
#[derive(Clone, Copy)]
pub struct Blend<'g> {
    pub applies: Expr<'g>,
    pub weight: Expr<'g>,
}

impl Function {
    /// Inlines the function. `blend` is asked about each switch that moves with an argument from `first_moving`
    /// on, always in the same order.
    pub fn call_blended<'g>(
        &self,
        graph: &'g Graph,
        arguments: &[Expr<'g>],
        first_moving: usize,
        mut blend: impl FnMut(Switch<'g>) -> Option<Blend<'g>>,
    ) -> Vec<Expr<'g>> {
        let moves = self.depends_on(|index| index >= first_moving);
        let mut values: Vec<Expr> = Vec::with_capacity(self.nodes.len());
        // For a truth value that a blend reaches, how true it is.
        let mut degrees: Vec<Option<Expr>> = vec![None; self.nodes.len()];
        for (id, &node) in self.nodes.iter().enumerate() {
            let Node::Apply(op, ids) = node else {
                values.push(if let Node::Variable(index) = node { arguments[index] } else { graph.insert(node) });
                continue;
            };
            let ([a, b, c], [degree_a, degree_b, _]) = (ids.map(|id| values[id]), ids.map(|id| degrees[id]));
            let mut value = graph.apply(op, &[a, b, c][..op.arity()]);
            let both = degree_a.or(degree_b).map(|_| (degree_a.unwrap_or(a), degree_b.unwrap_or(b)));
            match op {
                Op::Sign if moves[id] => {
                    let blend =
                        blend(Switch { margin: a, is_on: graph.number(0.0).with(Op::LessEqual, a), band: None });
                    value = blend.map_or(value, |blend| blend.applies.select(2.0 * blend.weight - 1.0, value));
                }
                Op::Less | Op::LessEqual if moves[id] => {
                    let within_abs = |side: usize| match self.nodes[ids[side]] {
                        Node::Apply(Op::Abs, [offset, ..]) if moves[offset] => Some(values[offset]),
                        _ => None,
                    };
                    let band = |offset, is_inside, far_margin| Some(Band { offset, is_inside, far_margin });
                    let (margin, band) = match (within_abs(0), within_abs(1)) {
                        (Some(offset), _) => (b - a, band(offset, value, a + b)),
                        (_, Some(offset)) => (b - a, band(offset, value.then(Op::Not), -(a + b))),
                        _ => (b - a, None),
                    };
                    let blend = blend(Switch { margin, is_on: value, band });
                    degrees[id] = blend.map(|blend| blend.applies.select(blend.weight, value));
                }
                Op::Not => degrees[id] = degree_a.map(|degree| 1.0 - degree),
                Op::And => degrees[id] = both.map(|(a, b)| a * b),
                Op::Or => degrees[id] = both.map(|(a, b)| a + b - a * b),
                Op::Select => {
                    if let Some(degree) = degree_a {
                        let mixed = degree * b + (1.0 - degree) * c;
                        // A branch may have no value on the other's side.
                        value = mixed.then(Op::Abs).with(Op::Less, f64::INFINITY).select(mixed, value);
                    }
                }
                _ => {}
            }
            values.push(value);
        }
        self.pick_results(&values)
    }
}

//! Lowering: rewrites a step so that only the back ends' primitive operations remain.

use crate::elementary;
use crate::function::Function;
use crate::graph::{Expr, Id, Node};
use crate::op::Op;
use crate::recurrence::Recurrence;

pub(crate) fn lower(recurrence: &Recurrence) -> Function {
    let moves = |index| index >= recurrence.shape.parameters;
    let is_state = |index| (recurrence.shape.parameters..recurrence.shape.values()).contains(&index);
    let step = hoist_divisions(&recurrence.step, &recurrence.step.depends_on(moves));
    let step = gather_factors(&step, &step.depends_on(is_state));
    let step = fuse_products(&step, &step.depends_on(moves));
    let step = unsign_nans(&step);
    let expanded = |step: &Function| rewrite(step, |id, copies| expand(step, id, copies));
    let mut step = expanded(&step);
    // An expansion can multiply by a constant that turns out to be -1, which the graph makes a negation again.
    while step.nodes.iter().any(|node| matches!(node, Node::Apply(Op::Neg, _))) {
        step = expanded(&step);
    }
    // With a copy of each state that is passed on as it is, states can be overwritten in any order.
    Function::new(step.arity(), |graph, arguments| {
        let copied = |result: Expr<'_>| matches!(result.node(), Node::Variable(_));
        step.call(graph, arguments).into_iter().map(|r| if copied(r) { r.then(Op::Copy) } else { r }).collect()
    })
}

fn rewrite(step: &Function, replace: impl for<'g> Fn(Id, &[Expr<'g>]) -> Option<Expr<'g>>) -> Function {
    Function::new(step.arity(), |graph, arguments| step.pick_results(&step.inline(graph, arguments, replace)))
}

/// Dividing by something constant in time becomes multiplying by its reciprocal, which is found once.
fn hoist_divisions(step: &Function, moves: &[bool]) -> Function {
    rewrite(step, |id, copies| match step.nodes[id] {
        Node::Apply(Op::Div, [a, b, _]) if moves[a] && !moves[b] => Some(copies[a] * (1.0 / copies[b])),
        _ => None,
    })
}

/// In `a * (b * x)`, where only `x` waits on the state, `a * b` can be hoisted or at least done meanwhile.
fn gather_factors(step: &Function, waits: &[bool]) -> Function {
    let uses = step.use_counts();
    let early_and_late = |id: Id| match step.nodes[id] {
        Node::Apply(Op::Mul, [a, b, _]) if waits[a] != waits[b] => Some(if waits[b] { (a, b) } else { (b, a) }),
        _ => None,
    };
    rewrite(step, |id, copies| {
        // Each use of the inner product gets a product of its own, so many uses would only add work.
        let (a, inner) = early_and_late(id).filter(|&(_, inner)| uses[inner] <= 2)?;
        let (b, x) = early_and_late(inner)?;
        Some(copies[a] * copies[b] * copies[x])
    })
}

/// A product whose only use is a sum joins it, unless that would pull it back into the time loop.
fn fuse_products(step: &Function, moves: &[bool]) -> Function {
    let uses = step.use_counts();
    let mut depth = vec![0; step.nodes.len()];
    for (id, node) in step.nodes.iter().enumerate() {
        depth[id] = node.arguments().iter().map(|&argument| depth[argument] + 1).max().unwrap_or(0);
    }
    rewrite(step, |id, copies| {
        let Node::Apply(op @ (Op::Add | Op::Sub), [left, right, _]) = step.nodes[id] else { return None };
        let fused_ops = if op == Op::Add { [Op::MulAdd; 2] } else { [Op::MulSub, Op::NegMulAdd] };
        let choices = [(left, right), (right, left)].into_iter().zip(fused_ops);
        let fusable = choices.filter_map(|((product, term), fused)| match step.nodes[product] {
            Node::Apply(Op::Mul, [a, b, _]) if uses[product] == 1 && moves[product] => {
                Some((depth[product], fused, [a, b, term]))
            }
            _ => None,
        });
        // Fusing the product that is ready later shortens the chain of waiting.
        let (_, fused, ids) = fusable.max_by_key(|(depth, ..)| *depth)?;
        Some(copies[left].graph.apply(fused, &ids.map(|id| copies[id])))
    })
}

/// The derivative of `abs(x)` reads the sign bit of `x`. That of a NaN depends on the back end, so it is taken as clear.
fn unsign_nans(step: &Function) -> Function {
    rewrite(step, |id, copies| {
        let Node::Apply(Op::BitAnd, [a, b, _]) = step.nodes[id] else { return None };
        Some(copies[a].with(Op::Lesser, 1.0).with(Op::BitAnd, copies[b].with(Op::Lesser, 1.0)))
    })
}

fn expand<'g>(step: &Function, id: Id, copies: &[Expr<'g>]) -> Option<Expr<'g>> {
    let Node::Apply(op, ids) = step.nodes[id] else { return None };
    let [a, b, _] = ids.map(|id| copies[id]);
    Some(match op {
        Op::Neg => a.with(Op::BitXor, -0.0),
        Op::Not => a.with(Op::Xor, a.graph.insert(Node::Truth(true))),
        Op::Abs => elementary::abs(a),
        Op::Sign => elementary::sign(a),
        Op::Min => extreme(Op::Lesser, a, b),
        Op::Max => extreme(Op::Greater, a, b),
        Op::Exp => elementary::exp(a),
        Op::Expm1 => elementary::expm1(a),
        Op::Log => elementary::log(a),
        Op::Log1p => elementary::log1p(a),
        Op::Pow => elementary::pow(a, b, !matches!(step.nodes[ids[0]], Node::Apply(Op::Abs, _))),
        Op::Sin => elementary::shifted_sin(a, 0.0),
        Op::Cos => elementary::shifted_sin(a, 0.5),
        Op::Tanh => elementary::tanh(a),
        Op::Atan2 => elementary::atan2(a, b),
        _ => return None,
    })
}

/// The processor's minimum or maximum, made to pass on a NaN from either side.
fn extreme<'g>(op: Op, a: Expr<'g>, b: Expr<'g>) -> Expr<'g> {
    let never_nan = |x: Expr| x.constant().is_some_and(|value| !value.is_nan());
    match (never_nan(a), never_nan(b)) {
        (true, _) => a.with(op, b),
        (_, true) => b.with(op, a),
        _ => a.with(op, b).with(Op::BitOr, a.with(Op::NotEqual, a)),
    }
}

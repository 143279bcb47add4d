//! Building expressions. Equal subexpressions are shared and constants folded as nodes are added.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::op::{Op, mask};

/// A node's place in its graph. Arguments always come before their users.
pub(crate) type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// The bits of an `f64`.
    Number(u64),
    Truth(bool),
    Variable(usize),
    /// Places past the operation's arity repeat its last argument.
    Apply(Op, [Id; 3]),
}

impl Node {
    pub fn arguments(&self) -> &[Id] {
        match self {
            Node::Apply(op, arguments) => &arguments[..op.arity()],
            _ => &[],
        }
    }

    pub fn constant(self) -> Option<f64> {
        match self {
            Node::Number(bits) => Some(f64::from_bits(bits)),
            Node::Truth(truth) => Some(mask(truth)),
            _ => None,
        }
    }
}

/// An expression graph under construction.
#[derive(Default)]
pub struct Graph {
    pub(crate) nodes: RefCell<Vec<Node>>,
    known: RefCell<FxHashMap<Node, Id>>,
}

/// A value in a [`Graph`]. Arithmetic on it adds nodes.
#[derive(Clone, Copy)]
pub struct Expr<'g> {
    pub graph: &'g Graph,
    pub(crate) id: Id,
}

impl Graph {
    pub fn number(&self, value: f64) -> Expr<'_> {
        self.insert(Node::Number(value.to_bits()))
    }

    /// Applies `op`. A truth value used as a number is 1 or 0, and a number used as one is true unless zero.
    pub fn apply<'g>(&'g self, op: Op, arguments: &[Expr<'g>]) -> Expr<'g> {
        assert_eq!(arguments.len(), op.arity(), "wrong number of arguments for {op:?}");
        let mut padded = [arguments[0]; 3];
        for position in 0..3 {
            padded[position] = match (arguments.get(position), op.takes_truth(position)) {
                (None, _) => padded[position - 1],
                (Some(argument), Some(true)) => argument.as_truth(),
                (Some(argument), Some(false)) => argument.as_number(),
                (Some(argument), None) => *argument,
            };
        }
        self.simplified(op, padded).unwrap_or_else(|| {
            let mut ids = padded.map(|argument| argument.id);
            if op.is_commutative() && ids[0] > ids[1] {
                ids = [ids[1], ids[0], ids[0]];
            }
            self.insert(Node::Apply(op, ids))
        })
    }

    pub(crate) fn insert(&self, node: Node) -> Expr<'_> {
        let id = *self.known.borrow_mut().entry(node).or_insert_with(|| {
            let mut nodes = self.nodes.borrow_mut();
            nodes.push(node);
            nodes.len() - 1
        });
        Expr { graph: self, id }
    }

    /// Rewrites that keep every value but the sign of a zero. `0 * x` is not one: it would hide a NaN.
    fn simplified<'g>(&'g self, op: Op, [a, b, c]: [Expr<'g>; 3]) -> Option<Expr<'g>> {
        if let (Some(a), Some(b), Some(c)) = (a.constant(), b.constant(), c.constant()) {
            let value = op.evaluate(a, b, c);
            let is_truth = op.gives_truth();
            return Some(if is_truth { self.insert(Node::Truth(value.is_nan())) } else { self.number(value) });
        }
        let is = |x: Expr, value: f64| x.constant() == Some(value);
        match op {
            Op::Add if is(a, 0.0) => Some(b),
            Op::Add | Op::Sub if is(b, 0.0) => Some(a),
            Op::Add => b.negated().map(|b| a - b).or_else(|| a.negated().map(|a| b - a)),
            Op::Sub => b.negated().map(|b| a + b),
            Op::Mul if is(a, 1.0) => Some(b),
            Op::Mul | Op::Div | Op::Pow if is(b, 1.0) => Some(a),
            Op::Mul if is(a, -1.0) => Some(-b),
            Op::Mul if is(b, -1.0) => Some(-a),
            Op::Neg => a.negated(),
            Op::Pow => b.constant().and_then(|exponent| a.power_by_multiplying(exponent)),
            Op::Select if b.id == c.id => Some(b),
            Op::Select => a.constant().map(|truth| if truth.is_nan() { b } else { c }),
            _ => None,
        }
    }
}

impl<'g> Expr<'g> {
    pub(crate) fn node(self) -> Node {
        self.graph.nodes.borrow()[self.id]
    }

    /// The value, if it depends on no variable.
    pub fn constant(self) -> Option<f64> {
        self.node().constant()
    }

    /// Whether the two are one node, as equal expressions are.
    pub fn is_same(self, other: Self) -> bool {
        self.id == other.id
    }

    fn is_truth(self) -> bool {
        match self.node() {
            Node::Apply(op, _) => op.gives_truth(),
            node => matches!(node, Node::Truth(_)),
        }
    }

    fn as_truth(self) -> Self {
        if self.is_truth() { self } else { self.with(Op::NotEqual, 0.0) }
    }

    pub(crate) fn as_number(self) -> Self {
        if self.is_truth() { self.select(1.0, 0.0) } else { self }
    }

    /// `x`, if this is `-x`.
    fn negated(self) -> Option<Self> {
        match self.node() {
            Node::Apply(Op::Neg, [id, ..]) => Some(Expr { id, ..self }),
            _ => None,
        }
    }

    /// Small whole and half powers, which are far cheaper without a logarithm.
    fn power_by_multiplying(self, exponent: f64) -> Option<Self> {
        if exponent.abs() > 32.0 || (2.0 * exponent).fract() != 0.0 {
            return None;
        }
        let mut product = if exponent.fract() == 0.0 { self.graph.number(1.0) } else { self.then(Op::Sqrt) };
        let (mut square, mut remaining) = (self, exponent.abs() as u32);
        while remaining > 0 {
            if remaining % 2 == 1 {
                product = product * square;
            }
            (square, remaining) = (square * square, remaining / 2);
        }
        Some(if exponent < 0.0 { 1.0 / product } else { product })
    }

    /// Applies an operation of one argument.
    pub fn then(self, op: Op) -> Self {
        self.graph.apply(op, &[self])
    }

    /// Applies an operation of two arguments, of which this is the first.
    pub fn with(self, op: Op, other: impl IntoExpr<'g>) -> Self {
        self.graph.apply(op, &[self, other.into_expr(self.graph)])
    }

    pub fn select(self, if_true: impl IntoExpr<'g>, if_false: impl IntoExpr<'g>) -> Self {
        self.graph.apply(Op::Select, &[self, if_true.into_expr(self.graph), if_false.into_expr(self.graph)])
    }

    pub(crate) fn mul_add(self, factor: impl IntoExpr<'g>, term: impl IntoExpr<'g>) -> Self {
        self.graph.apply(Op::MulAdd, &[self, factor.into_expr(self.graph), term.into_expr(self.graph)])
    }
}

/// An expression, or a plain number that stands for one.
pub trait IntoExpr<'g> {
    fn into_expr(self, graph: &'g Graph) -> Expr<'g>;
}

impl<'g> IntoExpr<'g> for Expr<'g> {
    fn into_expr(self, _: &'g Graph) -> Expr<'g> {
        self
    }
}

impl<'g> IntoExpr<'g> for f64 {
    fn into_expr(self, graph: &'g Graph) -> Expr<'g> {
        graph.number(self)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident),*) => {$(
        impl<'g, T: IntoExpr<'g>> std::ops::$name<T> for Expr<'g> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.with(Op::$name, other)
            }
        }

        impl<'g> std::ops::$name<Expr<'g>> for f64 {
            type Output = Expr<'g>;
            fn $method(self, other: Expr<'g>) -> Expr<'g> {
                other.graph.number(self).with(Op::$name, other)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul, Div div);

impl std::ops::Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.then(Op::Neg)
    }
}

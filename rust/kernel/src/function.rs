//! A finished graph with numbered arguments, which can be inlined into other graphs.

use crate::graph::{Expr, Graph, Id, Node};
use crate::op::Op;

/// One node of a [`Function`], for printing it. An operation refers to earlier lines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line<'f> {
    Number(f64),
    Variable(usize),
    Apply(Op, &'f [usize]),
}

/// A function from numbers to numbers, holding only the nodes that its results need.
#[derive(Clone, Debug)]
pub struct Function {
    pub(crate) nodes: Vec<Node>,
    pub(crate) results: Vec<Id>,
    arity: usize,
}

impl Function {
    pub fn new(arity: usize, body: impl for<'g> FnOnce(&'g Graph, &[Expr<'g>]) -> Vec<Expr<'g>>) -> Self {
        let graph = Graph::default();
        let arguments: Vec<_> = (0..arity).map(|index| graph.insert(Node::Variable(index))).collect();
        let results = body(&graph, &arguments).into_iter().map(|result| result.as_number().id).collect();
        Self { nodes: graph.nodes.take(), results, arity }.without_dead_nodes()
    }

    fn without_dead_nodes(self) -> Self {
        let uses = self.use_counts();
        let mut renumbered = vec![0; self.nodes.len()];
        let mut nodes = Vec::new();
        for (id, node) in self.nodes.into_iter().enumerate().filter(|(id, _)| uses[*id] > 0) {
            renumbered[id] = nodes.len();
            nodes.push(match node {
                Node::Apply(op, arguments) => Node::Apply(op, arguments.map(|id| renumbered[id])),
                leaf => leaf,
            });
        }
        Self { nodes, results: self.results.iter().map(|&id| renumbered[id]).collect(), arity: self.arity }
    }

    /// How many times each node is used on the way to a result.
    pub(crate) fn use_counts(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        self.results.iter().for_each(|&id| uses[id] += 1);
        for (id, node) in self.nodes.iter().enumerate().rev() {
            if uses[id] > 0 {
                node.arguments().iter().for_each(|&argument| uses[argument] += 1);
            }
        }
        uses
    }

    pub fn arity(&self) -> usize {
        self.arity
    }

    pub fn result_count(&self) -> usize {
        self.results.len()
    }

    /// The nodes in order, with a constant truth value as 1 or 0, and the line of each result.
    pub fn lines(&self) -> (Vec<Line<'_>>, &[usize]) {
        let lines = self.nodes.iter().map(|node| match *node {
            Node::Number(bits) => Line::Number(f64::from_bits(bits)),
            Node::Truth(truth) => Line::Number(f64::from(truth)),
            Node::Variable(index) => Line::Variable(index),
            Node::Apply(op, _) => Line::Apply(op, node.arguments()),
        });
        (lines.collect(), &self.results)
    }

    /// The arguments that one result depends on.
    pub fn arguments_of(&self, result: usize) -> impl Iterator<Item = usize> {
        let alone = Self { results: vec![self.results[result]], ..self.clone() }.without_dead_nodes();
        alone.nodes.into_iter().filter_map(|node| if let Node::Variable(index) = node { Some(index) } else { None })
    }

    /// Whether each node depends on one of the chosen arguments.
    pub(crate) fn depends_on(&self, chosen: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut depends = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            depends.push(match node {
                Node::Variable(index) => chosen(*index),
                _ => node.arguments().iter().any(|&argument| depends[argument]),
            });
        }
        depends
    }

    /// Whether a result can jump as one of the chosen arguments moves.
    pub fn jumps_with(&self, chosen: impl Fn(usize) -> bool) -> bool {
        let depends = self.depends_on(chosen);
        let jumps = |op| matches!(op, Op::Select | Op::Sign | Op::Floor);
        self.nodes.iter().any(|node| matches!(*node, Node::Apply(op, [on, ..]) if jumps(op) && depends[on]))
    }

    /// Inlines the function into `graph`, and returns its results there.
    pub fn call<'g>(&self, graph: &'g Graph, arguments: &[Expr<'g>]) -> Vec<Expr<'g>> {
        self.pick_results(&self.inline(graph, arguments, |_, _| None))
    }

    /// Copies every node into `graph`. `replace` sees a node's place and the copies so far, and may stand in.
    pub(crate) fn inline<'g>(
        &self,
        graph: &'g Graph,
        arguments: &[Expr<'g>],
        replace: impl Fn(Id, &[Expr<'g>]) -> Option<Expr<'g>>,
    ) -> Vec<Expr<'g>> {
        assert_eq!(arguments.len(), self.arity, "wrong number of arguments");
        let mut copies = Vec::with_capacity(self.nodes.len());
        for (id, &node) in self.nodes.iter().enumerate() {
            let copy = replace(id, &copies).unwrap_or_else(|| match node {
                Node::Variable(index) => arguments[index],
                Node::Apply(op, ids) => graph.apply(op, &ids.map(|id| copies[id])[..op.arity()]),
                constant => graph.insert(constant),
            });
            copies.push(copy);
        }
        copies
    }

    pub(crate) fn pick_results<T: Copy>(&self, per_node: &[T]) -> Vec<T> {
        self.results.iter().map(|&id| per_node[id]).collect()
    }
}

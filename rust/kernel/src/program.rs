//! A lowered step, divided into the work done once and the work done at every step.

use crate::graph::{Id, Node};
use crate::lower::lower;
use crate::recurrence::{Recurrence, Shape};

pub(crate) struct Program {
    pub shape: Shape,
    pub nodes: Vec<Node>,
    /// Operations on parameters alone, hoisted out of the time loop.
    pub setup: Vec<Id>,
    /// The operations of the time loop.
    pub step: Vec<Id>,
    /// Whether a node can differ between lanes. Those that cannot are shared by the vectors in flight.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub per_lane: Vec<bool>,
    pub next: Vec<Id>,
    pub outputs: Vec<Id>,
}

impl Program {
    pub fn new(recurrence: &Recurrence) -> Self {
        let (shape, lowered) = (recurrence.shape, lower(recurrence));
        let per_step = lowered.depends_on(|index| index >= shape.parameters);
        let per_lane = lowered.depends_on(|index| index < shape.values());
        let operations = (0..lowered.nodes.len()).filter(|&id| matches!(lowered.nodes[id], Node::Apply(..)));
        let (step, setup) = operations.partition(|&id| per_step[id]);
        let mut next = lowered.results;
        let outputs = next.split_off(shape.states);
        Self { shape, nodes: lowered.nodes, setup, step, per_lane, next, outputs }
    }
}

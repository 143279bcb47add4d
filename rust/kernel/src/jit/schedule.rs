//! Lays several copies of a program side by side, as tasks on numbered values.

use super::Place;
use crate::graph::{Id, Node};
use crate::op::Op;
use crate::program::Program;

pub type Value = usize;

#[derive(Clone, Copy)]
pub enum Task {
    Compute(Op, Value, [Value; 3]),
    Store(Place, Value),
}

impl Task {
    pub fn reads(&self) -> &[Value] {
        match self {
            Task::Compute(op, _, arguments) => &arguments[..op.arity()],
            Task::Store(_, value) => std::slice::from_ref(value),
        }
    }
}

/// Straight-line code.
pub struct Section {
    pub tasks: Vec<Task>,
    /// Where each value that the section does not compute is to be found.
    pub homes: Vec<Option<Place>>,
}

pub struct Schedule {
    pub setup: Section,
    pub step: Section,
    pub constants: Vec<f64>,
    /// How many scratch vectors carry hoisted values from the setup to the step.
    pub hoisted: usize,
    /// The states that keep the first registers for the whole run, by their place in the batch.
    pub resident: Vec<Place>,
}

/// How many operations of one copy come before the next copy's turn. The processor overlaps neighbouring
/// turns by itself, so shorter ones only add spills; much longer ones outrun its look-ahead.
const TURN: usize = 16;

/// Four vectors fill each other's waiting. A very large step has work enough of its own, and four copies
/// of it would overflow the instruction caches.
pub fn vectors_in_flight(program: &Program) -> usize {
    if program.step.len() < 2000 { 4 } else { 2 }
}

impl Schedule {
    pub fn new(program: &Program, vectors: usize, registers: usize) -> Self {
        let Program { shape, nodes, per_lane, .. } = program;
        let value = |id: Id, vector: usize| id * vectors + if per_lane[id] { vector } else { 0 };
        let in_batch = |index: usize, vector: usize| Place::Value(vector * shape.values() + index);

        // Passing a state through memory delays the next step, which shows when nothing else can run.
        let keeps_states = vectors * shape.states <= registers / 3;
        let states = (0..vectors).flat_map(|vector| (0..shape.states).map(move |state| (state, vector)));
        let resident = states.filter(|_| keeps_states).map(|(s, v)| in_batch(shape.parameters + s, v)).collect();
        let state_home = |state: usize, vector: usize| match keeps_states {
            true => Place::Register(vector * shape.states + state),
            false => in_batch(shape.parameters + state, vector),
        };

        let mut constants = Vec::new();
        let mut homes = vec![None; nodes.len() * vectors];
        for (id, node) in nodes.iter().enumerate() {
            constants.extend(node.constant());
            for vector in 0..vectors {
                homes[value(id, vector)] = match *node {
                    Node::Apply(..) => None,
                    Node::Variable(index) if index < shape.parameters => Some(in_batch(index, vector)),
                    Node::Variable(index) if index < shape.values() => {
                        Some(state_home(index - shape.parameters, vector))
                    }
                    Node::Variable(index) => Some(Place::Input(index - shape.values())),
                    _ => Some(Place::Constant(constants.len() - 1)),
                };
            }
        }

        let copies = |id: Id| 0..if per_lane[id] { vectors } else { 1 };
        let compute = |id: Id, vector: usize| match nodes[id] {
            Node::Apply(op, ids) => Task::Compute(op, value(id, vector), ids.map(|id| value(id, vector))),
            _ => unreachable!("a program lists operations only"),
        };

        let mut setup = Section { tasks: Vec::new(), homes: homes.clone() };
        let mut hoisted = 0;
        for (id, vector) in program.setup.iter().flat_map(|&id| copies(id).map(move |vector| (id, vector))) {
            setup.tasks.extend([compute(id, vector), Task::Store(Place::Scratch(hoisted), value(id, vector))]);
            homes[value(id, vector)] = Some(Place::Scratch(hoisted));
            hoisted += 1;
        }

        let mut tasks = Vec::new();
        for turn in step_order(program).chunks(TURN) {
            for vector in 0..vectors {
                tasks.extend(turn.iter().filter_map(|&action| match action {
                    Action::Compute(id) => copies(id).contains(&vector).then(|| compute(id, vector)),
                    Action::Carry(state) => {
                        Some(Task::Store(state_home(state, vector), value(program.next[state], vector)))
                    }
                    Action::Output(output) => {
                        let place = Place::Output(vector * program.outputs.len() + output);
                        Some(Task::Store(place, value(program.outputs[output], vector)))
                    }
                }));
            }
        }
        Self { setup, step: Section { tasks, homes }, constants, hoisted, resident }
    }
}

#[derive(Clone, Copy)]
enum Action {
    Compute(Id),
    Carry(usize),
    Output(usize),
}

/// One copy's step. Each result is stored as soon as it can be: a state, once its old value is finished with.
fn step_order(program: &Program) -> Vec<Action> {
    let mut last_read = vec![0; program.shape.arity()];
    for &id in &program.step {
        for &argument in program.nodes[id].arguments() {
            if let Node::Variable(index) = program.nodes[argument] {
                last_read[index] = id;
            }
        }
    }
    let carry_after = |state: usize| program.next[state].max(last_read[program.shape.parameters + state]);
    let mut actions: Vec<_> = program.step.iter().map(|&id| (id, Action::Compute(id))).collect();
    actions.extend((0..program.next.len()).map(|state| (carry_after(state), Action::Carry(state))));
    actions.extend(program.outputs.iter().enumerate().map(|(output, &id)| (id, Action::Output(output))));
    actions.sort_by_key(|(after, _)| *after);
    actions.into_iter().map(|(_, action)| action).collect()
}

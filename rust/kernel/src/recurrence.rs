//! `next_state, outputs = step(parameters, state, inputs)`: the one thing that a kernel runs.

use crate::function::Function;
use crate::graph::{Expr, Graph};

/// How many of each kind of variable a recurrence has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Each lane has its own, constant in time.
    pub parameters: usize,
    /// Each lane has its own, carried from step to step.
    pub states: usize,
    /// New at each step, and the same in every lane.
    pub inputs: usize,
}

impl Shape {
    /// How many values a lane holds: its parameters, then its states.
    pub fn values(self) -> usize {
        self.parameters + self.states
    }

    /// How many arguments the step takes: a lane's values, then the inputs.
    pub fn arity(self) -> usize {
        self.values() + self.inputs
    }
}

#[derive(Clone, Copy)]
pub struct Variables<'a, 'g> {
    pub graph: &'g Graph,
    pub parameters: &'a [Expr<'g>],
    pub states: &'a [Expr<'g>],
    pub inputs: &'a [Expr<'g>],
}

pub struct Step<'g> {
    pub next: Vec<Expr<'g>>,
    pub outputs: Vec<Expr<'g>>,
}

#[derive(Clone, Debug)]
pub struct Recurrence {
    pub(crate) shape: Shape,
    /// Its results are the next state, then the outputs.
    pub(crate) step: Function,
}

impl Recurrence {
    pub fn new(shape: Shape, body: impl for<'a, 'g> FnOnce(Variables<'a, 'g>) -> Step<'g>) -> Self {
        let step = Function::new(shape.arity(), |graph, arguments| {
            let (values, inputs) = arguments.split_at(shape.values());
            let (parameters, states) = values.split_at(shape.parameters);
            let Step { next, outputs } = body(Variables { graph, parameters, states, inputs });
            assert_eq!(next.len(), shape.states, "every state needs a next value");
            [next, outputs].concat()
        });
        Self { shape, step }
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The step, whose results are the next state and then the outputs.
    pub fn into_function(self) -> Function {
        self.step
    }

    /// The size of a step's graph, as a rough measure of its work.
    pub fn operations(&self) -> usize {
        self.step.nodes.len()
    }

    /// Inlines one step into a larger recurrence.
    pub fn call<'g>(&self, variables: Variables<'_, 'g>) -> Step<'g> {
        let Variables { graph, parameters, states, inputs } = variables;
        let mut next = self.step.call(graph, &[parameters, states, inputs].concat());
        let outputs = next.split_off(self.shape.states);
        Step { next, outputs }
    }

    /// A row for each next state and then each output, with its derivative by each of the first `count` states.
    pub fn state_jacobian<'g>(&self, v: Variables<'_, 'g>, count: usize) -> Vec<Vec<Option<Expr<'g>>>> {
        let first = self.shape.parameters;
        self.step.jacobian(v.graph, &[v.parameters, v.states, v.inputs].concat(), first..first + count)
    }

    /// The same recurrence carrying one directional derivative, so that each lane can follow its own.
    ///
    /// The parameters, the states and the outputs are each followed by their tangents.
    pub fn with_tangents(&self) -> Self {
        let Shape { parameters, states, inputs } = self.shape;
        Self::new(Shape { parameters: 2 * parameters, states: 2 * states, inputs }, |v| {
            let ((p, dp), (x, dx)) = (v.parameters.split_at(parameters), v.states.split_at(states));
            let mut direction: Vec<_> = dp.iter().chain(dx).copied().map(Some).collect();
            direction.resize(self.shape.arity(), None);
            let (values, tangents) = self.step.call_with_tangents(v.graph, &[p, x, v.inputs].concat(), &direction);
            let tangents: Vec<_> = tangents.iter().map(|tangent| tangent.unwrap_or(v.graph.number(0.0))).collect();
            Step {
                next: [&values[..states], &tangents[..states]].concat(),
                outputs: [&values[states..], &tangents[states..]].concat(),
            }
        })
    }
}

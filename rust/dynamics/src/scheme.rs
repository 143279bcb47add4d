//! How equations become a step, and which inputs that step reads.

use freerun_kernel::{Expr, Op, Recurrence, Shape, Step};

use crate::equations::Equations;
use crate::events::Events;
use crate::rosenbrock;
use crate::runge_kutta::{RK4, TABLEAUS, Tableau};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// The equations give the next state outright.
    Discrete,
    Explicit(&'static Tableau),
    Rosenbrock,
    /// RK4 that looks ahead for switches, and Rosenbrock for each run that proves too stiff for it.
    Automatic,
}

/// A step of no length holds minus the usual one, which is how far to look ahead for switches.
pub(crate) fn step_length<'g>(row: &[Expr<'g>]) -> Expr<'g> {
    row[0].with(Op::Max, 0.0)
}

impl Scheme {
    /// The integrators, which is every scheme for differential equations.
    pub fn integrators() -> impl Iterator<Item = Self> {
        TABLEAUS.iter().map(Self::Explicit).chain([Self::Rosenbrock])
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::integrators().chain([Self::Discrete, Self::Automatic]).find(|scheme| scheme.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Discrete => "discrete",
            Self::Explicit(tableau) => tableau.name,
            Self::Rosenbrock => "rosenbrock",
            Self::Automatic => "automatic",
        }
    }

    /// The power of the step that the error falls with, on smooth equations. Zero where there is no error.
    pub fn order(self) -> u32 {
        match self {
            Self::Discrete => 0,
            Self::Explicit(tableau) => tableau.order,
            Self::Rosenbrock | Self::Automatic => 3,
        }
    }

    /// The times within a step at which the inputs are needed, as shares of it. The first is its start.
    pub(crate) fn input_times(self) -> Vec<f64> {
        let mut times = match self {
            Self::Discrete => vec![0.0],
            Self::Explicit(tableau) => tableau.times.to_vec(),
            Self::Rosenbrock | Self::Automatic => rosenbrock::INPUT_TIMES.to_vec(),
        };
        times.dedup();
        times
    }

    /// One step, which outputs what is observed at its start.
    ///
    /// Its row of inputs holds the step's length, then the model's inputs at each of [`Self::input_times`].
    /// So the hold and the number of substeps are data, and changing them needs no new kernel.
    pub(crate) fn step(self, equations: &Equations) -> Recurrence {
        let (times, channels) = (self.input_times(), equations.shape.inputs);
        Recurrence::new(Shape { inputs: 1 + times.len() * channels, ..equations.shape }, |v| {
            let arguments = |time: f64, states: &[_]| {
                let place = times.iter().position(|&known| known == time).expect("a stage's time is listed");
                [v.parameters, states, &v.inputs[1 + place * channels..][..channels]].concat()
            };
            let update = |time: f64, states: &[_]| equations.update.call(v.graph, &arguments(time, states));
            let (start, length) = (arguments(0.0, v.states), step_length(v.inputs));
            if self == Self::Automatic && !v.states.is_empty() {
                let events = Events::foresee(equations, v.states, v.inputs[0].then(Op::Abs), arguments);
                let outputs = events.observe(&start);
                let next =
                    RK4.step(equations, v.states, length, |time, states| events.update(&arguments(time, states)));
                return Step { next, outputs };
            }
            let outputs = equations.observe.call(v.graph, &start);
            let next = match self {
                _ if v.states.is_empty() => Vec::new(),
                Self::Discrete => equations.limited(update(0.0, v.states)),
                Self::Explicit(tableau) => tableau.step(equations, v.states, length, update),
                Self::Rosenbrock | Self::Automatic => rosenbrock::step(equations, v.states, length, arguments),
            };
            Step { next, outputs }
        })
    }
}

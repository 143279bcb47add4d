//! How equations become a step, and which inputs that step reads.

use freerun_kernel::{Recurrence, Shape, Step};

use crate::equations::Equations;
use crate::runge_kutta::{TABLEAUS, Tableau};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scheme {
    /// The equations give the next state outright.
    Discrete,
    Explicit(&'static Tableau),
}

impl Scheme {
    /// The integrators, which is every scheme for differential equations.
    pub fn integrators() -> impl Iterator<Item = Self> {
        TABLEAUS.iter().map(Self::Explicit)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::integrators().chain([Self::Discrete]).find(|scheme| scheme.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Discrete => "discrete",
            Self::Explicit(tableau) => tableau.name,
        }
    }

    /// The power of the step that the error falls with, on smooth equations. Zero where there is no error.
    pub fn order(self) -> u32 {
        match self {
            Self::Discrete => 0,
            Self::Explicit(tableau) => tableau.order,
        }
    }

    /// The times within a step at which the inputs are needed, as shares of it. The first is its start.
    pub(crate) fn input_times(self) -> Vec<f64> {
        let mut times = match self {
            Self::Discrete => vec![0.0],
            Self::Explicit(tableau) => tableau.times.to_vec(),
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
            let outputs = equations.observe.call(v.graph, &arguments(0.0, v.states));
            let next = match self {
                Self::Discrete => equations.limited(update(0.0, v.states)),
                Self::Explicit(tableau) => tableau.step(equations, v.states, v.inputs[0], update),
            };
            Step { next, outputs }
        })
    }
}

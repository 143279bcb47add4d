//! A model's step, with the kernels made from it.

use std::sync::OnceLock;

use freerun_kernel::{Backend, Batch, Kernel, Recurrence, Step};

use crate::equations::Equations;
use crate::feedback::Feedback;
use crate::loss::Loss;
use crate::rosenbrock::fastest_decay;
use crate::scheme::Scheme;

/// What a kernel is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Outputs,
    Residuals,
    /// The residuals, then their derivatives along each lane's direction.
    ResidualTangents,
    /// No outputs, and the cost so far as the state after the model's own.
    Cost,
    /// Not a step: the fastest rate of decay, from the model's own inputs.
    Stiffness,
}

/// The stiff step factorises a matrix with a row for each state, which grows too large to compile.
const MOST_STIFF_STATES: usize = 100;

pub struct System {
    pub equations: Equations,
    pub scheme: Scheme,
    loss: Loss,
    feedback: Option<Feedback>,
    backend: Backend,
    step: Recurrence,
    kernels: [OnceLock<Kernel>; 5],
    stiff: OnceLock<Box<System>>,
}

impl System {
    pub fn new(equations: Equations, scheme: Scheme, loss: Loss, feedback: Option<Feedback>, backend: Backend) -> Self {
        let step = scheme.step(&equations);
        let step = feedback.as_ref().map(|feedback| feedback.steer(&step, &equations)).unwrap_or(step);
        Self { step, equations, scheme, loss, feedback, backend, kernels: Default::default(), stiff: OnceLock::new() }
    }

    pub(crate) fn has_stiff_twin(&self) -> bool {
        self.scheme == Scheme::Automatic && (1..=MOST_STIFF_STATES).contains(&self.equations.shape.states)
    }

    /// The system for the runs that are too stiff for this one. It reads the same rows.
    pub(crate) fn stiff_twin(&self) -> &System {
        self.stiff.get_or_init(|| {
            let (equations, loss, feedback) = (self.equations.clone(), self.loss.clone(), self.feedback.clone());
            Box::new(Self::new(equations, Scheme::Rosenbrock, loss, feedback, self.backend))
        })
    }

    pub fn outputs(&self) -> usize {
        self.equations.observe.result_count()
    }

    /// About how much work one step can be. The stiff step's LU factors take up to `n^3 / 3` more for `n` states.
    pub fn operations(&self) -> usize {
        let factors = if self.has_stiff_twin() { self.equations.shape.states.pow(3) / 3 } else { 0 };
        self.step.operations() + factors
    }

    /// Compiles on first use.
    pub(crate) fn kernel(&self, purpose: Purpose) -> &Kernel {
        let residuals = || self.loss.append_to(&self.step, self.outputs());
        self.kernels[purpose as usize].get_or_init(|| {
            let recurrence = match purpose {
                Purpose::Outputs => self.step.clone(),
                Purpose::Residuals => residuals(),
                Purpose::ResidualTangents => residuals().with_tangents(),
                Purpose::Cost => self.loss.summed(&residuals(), self.outputs()),
                Purpose::Stiffness => Recurrence::new(self.equations.shape, |v| {
                    let rate = fastest_decay(&self.equations, &[v.parameters, v.states, v.inputs].concat());
                    Step { next: v.states.to_vec(), outputs: vec![rate] }
                }),
            };
            Kernel::new(&recurrence, self.backend)
        })
    }

    /// A parameter as it is, or an initial state brought within its limits.
    pub(crate) fn admissible(&self, index: usize, value: f64) -> f64 {
        match index.checked_sub(self.equations.shape.parameters).map(|state| self.equations.limits[state]) {
            Some((low, _)) if value < low => low,
            Some((_, high)) if value > high => high,
            _ => value,
        }
    }
}

/// Whether every state of a lane is still a number, hidden states included.
pub(crate) fn is_finite(kernel: &Kernel, batch: &Batch, lane: usize) -> bool {
    (kernel.shape().parameters..kernel.shape().values()).all(|index| batch.get(lane, index).is_finite())
}

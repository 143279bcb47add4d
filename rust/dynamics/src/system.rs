//! A model's step, with the kernels made from it.

use std::sync::OnceLock;

use freerun_kernel::{Backend, Batch, Kernel, Recurrence};

use crate::equations::Equations;
use crate::loss::{Loss, summed_squares};
use crate::scheme::Scheme;

/// What a kernel is for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Outputs,
    Residuals,
    /// The residuals, then their derivatives along each lane's direction.
    ResidualTangents,
    /// No outputs, and the cost so far as a last state.
    Cost,
}

pub struct System {
    pub equations: Equations,
    pub scheme: Scheme,
    loss: Loss,
    backend: Backend,
    step: Recurrence,
    kernels: [OnceLock<Kernel>; 4],
}

impl System {
    pub fn new(equations: Equations, scheme: Scheme, loss: Loss, backend: Backend) -> Self {
        Self { step: scheme.step(&equations), equations, scheme, loss, backend, kernels: Default::default() }
    }

    pub fn outputs(&self) -> usize {
        self.equations.observe.result_count()
    }

    /// About how much work one step is.
    pub fn operations(&self) -> usize {
        self.step.operations()
    }

    /// Compiles on first use.
    pub(crate) fn kernel(&self, purpose: Purpose) -> &Kernel {
        let residuals = || self.loss.append_to(&self.step, self.outputs());
        self.kernels[purpose as usize].get_or_init(|| {
            let recurrence = match purpose {
                Purpose::Outputs => self.step.clone(),
                Purpose::Residuals => residuals(),
                Purpose::ResidualTangents => residuals().with_tangents(),
                Purpose::Cost => summed_squares(&residuals()),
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

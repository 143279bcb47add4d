//! A model's step, with the kernels made from it.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use freerun_kernel::{Backend, Batch, Kernel, Recurrence, Step};
use freerun_search::Stopped;

use crate::cancel::Cancel;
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

/// A step of fewer operations compiles within about a fifth of a second, even with its tangents.
const QUICK_TO_COMPILE: usize = 20_000;
/// How often a wait for the compiler checks whether to stop: too often for a person to notice.
const POLLING_INTERVAL: Duration = Duration::from_millis(20);

pub struct System {
    pub equations: Equations,
    pub scheme: Scheme,
    loss: Loss,
    feedback: Option<Feedback>,
    backend: Backend,
    step: Recurrence,
    kernels: [OnceLock<Kernel>; 5],
    stiff: OnceLock<Box<System>>,
    /// For this step and then the stiff one: which kernels `kernel_or_stop` has seen through to machine code.
    compiled: [[OnceLock<()>; 5]; 2],
}

impl System {
    pub fn new(equations: Equations, scheme: Scheme, loss: Loss, feedback: Option<Feedback>, backend: Backend) -> Self {
        let step = scheme.step(&equations);
        let step = feedback.as_ref().map(|feedback| feedback.steer(&step, &equations)).unwrap_or(step);
        Self {
            step,
            equations,
            scheme,
            loss,
            feedback,
            backend,
            kernels: Default::default(),
            stiff: OnceLock::new(),
            compiled: Default::default(),
        }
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

    /// This system or its stiff twin, and that one's kernel.
    ///
    /// A large one takes seconds to compile, so that is done on a thread of its own. If the work is stopped, that
    /// thread goes on alone, and the kernel is there for the next call.
    pub(crate) fn kernel_or_stop(
        self: &Arc<Self>,
        is_stiff: bool,
        purpose: Purpose,
        cancel: &Cancel,
    ) -> Result<(&System, &Kernel), Stopped> {
        cancel.check()?;
        let compiled = &self.compiled[usize::from(is_stiff)][purpose as usize];
        if self.operations() >= QUICK_TO_COMPILE && compiled.get().is_none() {
            let (sender, receiver) = channel::<()>();
            let shared = self.clone();
            // Dropping the sender ends the wait, also if the thread panics or cannot start. What is left is then done here.
            drop(std::thread::Builder::new().spawn(move || {
                shared.or_twin(is_stiff).kernel(purpose).finish_compiling();
                drop(sender);
            }));
            while receiver.recv_timeout(POLLING_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                cancel.check()?;
            }
            compiled.get_or_init(|| ());
        }
        let system = self.or_twin(is_stiff);
        Ok((system, system.kernel(purpose)))
    }

    fn or_twin(&self, is_stiff: bool) -> &System {
        if is_stiff { self.stiff_twin() } else { self }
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

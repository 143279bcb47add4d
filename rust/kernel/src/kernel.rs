//! A recurrence made ready to run on one back end.

use std::convert::Infallible;

use crate::backend::Backend;
use crate::batch::{Aligned, Batch, Trace};
use crate::interpreter::Interpreter;
use crate::program::Program;
use crate::recurrence::{Recurrence, Shape};

/// One call's worth of work: some neighbouring vectors of a batch, taken through `steps` steps.
pub(crate) struct Group<'a> {
    pub vectors: usize,
    /// `[vector][parameter or state][lane]`
    pub values: &'a mut [f64],
    pub scratch: &'a mut Aligned,
    /// `[step][input]`
    pub inputs: &'a [f64],
    /// `[step][vector][output][lane]`, with `output_stride` numbers from one step to the next.
    pub outputs: &'a mut [f64],
    pub output_stride: usize,
    pub steps: usize,
}

/// What each back end provides.
pub(crate) trait Engine: Send + Sync {
    /// How many vectors to run together.
    fn vectors_in_flight(&self) -> usize;

    fn run(&self, group: Group);

    /// Does whatever compiling `run` would otherwise do on first use.
    fn finish_compiling(&self) {}
}

pub struct Kernel {
    shape: Shape,
    outputs: usize,
    width: usize,
    engine: Box<dyn Engine>,
}

impl Kernel {
    /// Compiles `recurrence`. Where the system grants no executable memory, it is interpreted instead.
    ///
    /// # Panics
    /// If the processor cannot run `backend`.
    pub fn new(recurrence: &Recurrence, backend: Backend) -> Self {
        assert!(backend.is_available(), "this processor cannot run {backend}");
        let program = Program::new(recurrence);
        let (shape, outputs) = (program.shape, program.outputs.len());
        #[cfg(target_arch = "x86_64")]
        if backend != Backend::Interpreter && crate::jit::is_permitted() {
            let engine = Box::new(crate::jit::Jit::new(program, backend));
            return Self { shape, outputs, width: backend.width(), engine };
        }
        Self { shape, outputs, width: Backend::Interpreter.width(), engine: Box::new(Interpreter::new(&program)) }
    }

    /// Machine code is otherwise made when a batch first needs it.
    pub fn finish_compiling(&self) {
        self.engine.finish_compiling();
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// How many lanes make a vector.
    pub fn width(&self) -> usize {
        self.width
    }

    /// A batch of `lanes` candidates, with every value zero.
    pub fn batch(&self, lanes: usize) -> Batch {
        Batch::new(self.width, self.shape.values(), lanes)
    }

    /// Advances every lane by `steps` steps, reading a row of `inputs` for each.
    pub fn run(&self, batch: &mut Batch, inputs: &[f64], steps: usize, trace: &mut Trace) {
        let Ok(()) = self.run_checked(batch, inputs, steps, trace, || Ok::<_, Infallible>(()));
    }

    /// The same, but calls `check` before each few vectors of lanes. Its error leaves the batch half advanced.
    pub fn run_checked<E>(
        &self,
        batch: &mut Batch,
        inputs: &[f64],
        steps: usize,
        trace: &mut Trace,
        check: impl Fn() -> Result<(), E>,
    ) -> Result<(), E> {
        assert_eq!((batch.width, batch.per_lane), (self.width, self.shape.values()), "another kernel's batch");
        assert_eq!(inputs.len(), steps * self.shape.inputs, "every step needs one row of inputs");
        if steps == 0 {
            return Ok(());
        }
        let (outputs, output_stride) = trace.reshape(batch, self.outputs, steps);
        let total = batch.lanes().div_ceil(self.width);
        let groups = total.div_ceil(self.engine.vectors_in_flight());
        // Groups of nearly equal size, since a lone last vector would leave the core waiting.
        for group in 0..groups {
            check()?;
            let (first, end) = (group * total / groups, (group + 1) * total / groups);
            let vector_size = batch.per_lane * self.width;
            self.engine.run(Group {
                vectors: end - first,
                values: &mut batch.values.first(end * vector_size)[first * vector_size..],
                scratch: &mut batch.scratch,
                inputs,
                outputs: &mut outputs[first * self.outputs * self.width..],
                output_stride,
                steps,
            });
        }
        batch.flush_tiny(self.shape.parameters);
        Ok(())
    }
}

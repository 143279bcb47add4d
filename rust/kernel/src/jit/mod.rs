//! The x86-64 back end: a program becomes one loop of AVX2 or AVX-512 instructions.
//!
//! A step waits on the one before, so a single vector leaves the core idle. The loop therefore holds
//! several copies of the step, each for its own vector of candidates. The route:
//!
//! 1. `schedule` interleaves the copies, as tasks on numbered values;
//! 2. `allocate` gives those values registers, and spills what does not fit;
//! 3. `emit` encodes the instructions;
//! 4. `executable` maps them and makes the call.

mod allocate;
mod emit;
#[allow(unsafe_code)]
mod executable;
mod schedule;

use std::sync::OnceLock;

use self::allocate::allocate;
use self::emit::Emitter;
pub(crate) use self::executable::is_permitted;
use self::executable::{Executable, Footprint};
use self::schedule::{Schedule, vectors_in_flight};
use crate::backend::Backend;
use crate::kernel::{Engine, Group};
use crate::program::Program;

type Register = usize;

/// Where a vector lives. Memory is counted in vectors from the start of its region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Register(Register),
    Constant(usize),
    /// A parameter or state in the batch.
    Value(usize),
    Scratch(usize),
    /// One number in this step's row, which can only be read by broadcasting it into a register.
    Input(usize),
    Output(usize),
}

pub(crate) struct Jit {
    program: Program,
    backend: Backend,
    /// Code for one, two, ... vectors in flight, each compiled when first needed.
    variants: Vec<OnceLock<Executable>>,
}

impl Jit {
    pub fn new(program: Program, backend: Backend) -> Self {
        let variants = (0..vectors_in_flight(&program)).map(|_| OnceLock::new()).collect();
        Self { program, backend, variants }
    }

    fn compile(&self, vectors: usize) -> Executable {
        let registers = if self.backend == Backend::Avx512 { 32 } else { 16 };
        let Program { shape, outputs, .. } = &self.program;
        let schedule = Schedule::new(&self.program, vectors, registers);
        let pool = schedule.resident.len()..registers;
        let mut emitter = Emitter::new(self.backend, &schedule.constants);

        for (register, &place) in schedule.resident.iter().enumerate() {
            emitter.copy(Place::Register(register), place);
        }
        let setup_scratch = allocate(&schedule.setup, pool.clone(), schedule.hoisted, &mut emitter);
        let top = emitter.position();
        let step_scratch = allocate(&schedule.step, pool, schedule.hoisted, &mut emitter);
        emitter.repeat_from(top, shape.inputs);
        for (register, &place) in schedule.resident.iter().enumerate() {
            emitter.copy(place, Place::Register(register));
        }

        let width = self.backend.width();
        let footprint = Footprint {
            values: vectors * shape.values() * width,
            scratch: setup_scratch.max(step_scratch) * width,
            inputs_per_step: shape.inputs,
            outputs_per_step: vectors * outputs.len() * width,
        };
        let (image, entry) = emitter.finish();
        Executable::new(&image, entry, footprint)
    }
}

impl Engine for Jit {
    fn vectors_in_flight(&self) -> usize {
        self.variants.len()
    }

    fn run(&self, group: Group) {
        self.variants[group.vectors - 1].get_or_init(|| self.compile(group.vectors)).call(group);
    }

    fn finish_compiling(&self) {
        for (index, variant) in self.variants.iter().enumerate() {
            variant.get_or_init(|| self.compile(index + 1));
        }
    }
}

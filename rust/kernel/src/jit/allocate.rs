//! Register allocation for straight-line code: when registers run out, the value needed latest leaves.

use std::ops::Range;

use super::emit::{Emitter, Overwrites};
use super::schedule::{Section, Task, Value};
use super::{Place, Register};
use crate::op::Op;

/// Emits `section` with the registers in `pool`, spilling from scratch vector `first_spill` on.
///
/// Returns how many scratch vectors are needed in all.
pub fn allocate(section: &Section, pool: Range<Register>, first_spill: usize, emitter: &mut Emitter) -> usize {
    let mut reads = vec![Vec::new(); section.homes.len()];
    for (time, task) in section.tasks.iter().enumerate().rev() {
        task.reads().iter().for_each(|&value| reads[value].push(time));
    }
    let mut allocator = Allocator {
        emitter,
        holder: vec![None; pool.end],
        pool,
        register_of: vec![None; reads.len()],
        homes: section.homes.clone(),
        reads,
        locked: 0,
        first_spill,
        scratch_end: first_spill,
        free_spills: Vec::new(),
    };
    section.tasks.iter().for_each(|task| allocator.emit(task));
    allocator.scratch_end
}

struct Allocator<'a> {
    emitter: &'a mut Emitter,
    pool: Range<Register>,
    holder: Vec<Option<Value>>,
    register_of: Vec<Option<Register>>,
    homes: Vec<Option<Place>>,
    /// When each value will be read by the tasks after this one, soonest last.
    reads: Vec<Vec<usize>>,
    /// A bit for each register that this task reads.
    locked: u32,
    first_spill: usize,
    scratch_end: usize,
    free_spills: Vec<usize>,
}

impl Allocator<'_> {
    fn emit(&mut self, task: &Task) {
        self.locked = 0;
        for &value in task.reads() {
            self.reads[value].pop();
            self.locked |= self.register_of[value].map_or(0, |register| 1 << register);
        }
        match *task {
            Task::Store(place, value) => {
                let register = self.in_register(value);
                self.emitter.copy(place, Place::Register(register));
                self.release(task);
            }
            Task::Compute(op, result, arguments) => {
                let register = match op {
                    Op::MulAdd | Op::MulSub | Op::NegMulAdd => self.fused(op, arguments, task),
                    _ => self.plain(op, arguments, task),
                };
                self.assign(register, result);
            }
        }
        // Only now, or a spill made for this task could overwrite one of its operands.
        for &value in task.reads().iter().filter(|&&value| self.reads[value].is_empty()) {
            if let Some(Place::Scratch(slot)) = self.homes[value].take() {
                self.free_spills.extend((slot >= self.first_spill).then_some(slot));
            }
        }
    }

    /// An instruction that leaves its operands intact. Only one of them may be in memory.
    fn plain(&mut self, op: Op, [mut a, mut b, c]: [Value; 3], task: &Task) -> Register {
        if op.is_commutative() && self.memory_operand(a).is_some() {
            (a, b) = (b, a);
        }
        let first = self.in_register(a);
        let third = if op == Op::Select { self.in_register(c) } else { first };
        let second = self.anywhere(b);
        self.release(task);
        let result = self.take_register();
        self.emitter.plain(op, result, first, second, third);
        result
    }

    /// `a * b + c` and its kin, whose result overwrites one operand.
    fn fused(&mut self, op: Op, [a, b, c]: [Value; 3], task: &Task) -> Register {
        // Best is a register that is finished with; next, a value that has to be loaded anyway.
        let is_spent = |value: Value| self.reads[value].is_empty() && self.register_of[value].is_some();
        let spent = [c, a, b].into_iter().find(|&value| is_spent(value));
        let lost = spent.or([c, a, b].into_iter().find(|&value| self.memory_operand(value).is_some())).unwrap_or(c);
        let result = spent.and_then(|value| self.register_of[value]).unwrap_or_else(|| {
            let register = self.take_register();
            self.emitter.copy(Place::Register(register), self.place(lost));
            register
        });

        let other_factor = if lost == a { b } else { a };
        let (overwrites, in_register, anywhere) = match lost == c {
            true if self.memory_operand(a).is_some() => (Overwrites::Term, b, a),
            true => (Overwrites::Term, a, b),
            false if self.memory_operand(other_factor).is_some() => (Overwrites::FactorTermSecond, c, other_factor),
            false => (Overwrites::FactorTermThird, other_factor, c),
        };
        let (second, third) = (self.in_register(in_register), self.anywhere(anywhere));
        self.emitter.fused(op, overwrites, result, second, third);
        self.release(task);
        result
    }

    fn place(&self, value: Value) -> Place {
        self.register_of[value].map(Place::Register).or(self.homes[value]).expect("a value is read before it is made")
    }

    /// Where the value is, if that is memory which an instruction can read directly.
    fn memory_operand(&self, value: Value) -> Option<Place> {
        Some(self.place(value)).filter(|place| !matches!(place, Place::Register(_) | Place::Input(_)))
    }

    fn anywhere(&mut self, value: Value) -> Place {
        self.memory_operand(value).unwrap_or_else(|| Place::Register(self.in_register(value)))
    }

    fn in_register(&mut self, value: Value) -> Register {
        let place = self.place(value);
        if let Place::Register(register) = place {
            return register;
        }
        let register = self.take_register();
        self.emitter.copy(Place::Register(register), place);
        self.assign(register, value);
        register
    }

    fn assign(&mut self, register: Register, value: Value) {
        (self.holder[register], self.register_of[value]) = (Some(value), Some(register));
    }

    /// Frees a register and locks it for the rest of this task.
    fn take_register(&mut self) -> Register {
        let next_read = |register: &Register| {
            self.holder[*register].and_then(|value| self.reads[value].last().copied()).unwrap_or(usize::MAX)
        };
        let unlocked = self.pool.clone().filter(|register| self.locked & 1 << register == 0);
        let register = unlocked.max_by_key(next_read).expect("a task needs four registers at most");
        if let Some(value) = self.holder[register].take() {
            self.register_of[value] = None;
            if self.homes[value].is_none() {
                let slot = self.free_spills.pop().unwrap_or(self.scratch_end);
                self.scratch_end = self.scratch_end.max(slot + 1);
                self.homes[value] = Some(Place::Scratch(slot));
                self.emitter.copy(Place::Scratch(slot), Place::Register(register));
            }
        }
        self.locked |= 1 << register;
        register
    }

    /// Frees the registers of the values that this task is the last to read, so that its result can take one.
    fn release(&mut self, task: &Task) {
        for &value in task.reads().iter().filter(|&&value| self.reads[value].is_empty()) {
            if let Some(register) = self.register_of[value].take() {
                self.holder[register] = None;
                self.locked &= !(1 << register);
            }
        }
    }
}

//! The portable back end, and the reference for the JIT: each operation is one loop over the lanes.

use std::cell::Cell;

use crate::graph::{Id, Node};
use crate::kernel::{Engine, Group};
use crate::op::Op;
use crate::program::Program;
use crate::recurrence::Shape;

const WIDTH: usize = 4;
type Vector = [f64; WIDTH];

struct Instruction {
    op: Op,
    result: usize,
    arguments: [usize; 3],
}

/// A program over numbered slots. The variables take the first slots, in their own order.
pub(crate) struct Interpreter {
    shape: Shape,
    slots: usize,
    constants: Vec<(usize, f64)>,
    setup: Vec<Instruction>,
    step: Vec<Instruction>,
    next: Vec<usize>,
    outputs: Vec<usize>,
}

impl Interpreter {
    pub fn new(program: &Program) -> Self {
        let mut slots = program.shape.arity();
        let mut slot_of = vec![0; program.nodes.len()];
        let mut constants = Vec::new();
        let mut fresh_slot = || {
            slots += 1;
            slots - 1
        };
        for (id, node) in program.nodes.iter().enumerate() {
            if let Node::Variable(index) = node {
                slot_of[id] = *index;
            } else if let Some(value) = node.constant() {
                slot_of[id] = fresh_slot();
                constants.push((slot_of[id], value));
            }
        }
        program.setup.iter().for_each(|&id| slot_of[id] = fresh_slot());

        // The step's temporaries share slots, which keeps a large model within the cache.
        let mut last_user = vec![None; program.nodes.len()];
        for &id in &program.step {
            program.nodes[id].arguments().iter().for_each(|&argument| last_user[argument] = Some(id));
        }
        program.next.iter().chain(&program.outputs).for_each(|&id| last_user[id] = None);
        let mut free = Vec::new();
        for &id in &program.step {
            slot_of[id] = free.pop().unwrap_or_else(&mut fresh_slot);
            for &argument in program.nodes[id].arguments() {
                let is_temporary = program.step.binary_search(&argument).is_ok();
                if is_temporary && last_user[argument].take_if(|user| *user == id).is_some() {
                    free.push(slot_of[argument]);
                }
            }
        }

        let instruction = |&id: &Id| match program.nodes[id] {
            Node::Apply(op, ids) => Instruction { op, result: slot_of[id], arguments: ids.map(|id| slot_of[id]) },
            _ => unreachable!("a program lists operations only"),
        };
        Self {
            shape: program.shape,
            slots,
            constants,
            setup: program.setup.iter().map(instruction).collect(),
            step: program.step.iter().map(instruction).collect(),
            next: program.next.iter().map(|&id| slot_of[id]).collect(),
            outputs: program.outputs.iter().map(|&id| slot_of[id]).collect(),
        }
    }

    /// Each slot holds one vector for each vector of the group.
    #[inline(always)]
    fn interpret(&self, group: Group) {
        let Shape { parameters, inputs, .. } = self.shape;
        let (per_lane, count) = (self.shape.values(), group.vectors);
        let slots: &mut [Vector] = group.scratch.first(self.slots * count * WIDTH).as_chunks_mut().0;
        let span = |slot: usize| slot * count..(slot + 1) * count;
        let in_slots = |place: usize| place % per_lane * count + place / per_lane;

        let values: &mut [Vector] = group.values.as_chunks_mut().0;
        values.iter().enumerate().for_each(|(place, value)| slots[in_slots(place)] = *value);
        self.constants.iter().for_each(|&(slot, value)| slots[span(slot)].fill([value; WIDTH]));
        execute(&self.setup, slots, count);
        for step in 0..group.steps {
            for (index, &input) in group.inputs[step * inputs..][..inputs].iter().enumerate() {
                slots[span(per_lane + index)].fill([input; WIDTH]);
            }
            execute(&self.step, slots, count);
            let row: &mut [Vector] = group.outputs[step * group.output_stride..].as_chunks_mut().0;
            for (output, &slot) in self.outputs.iter().enumerate() {
                (0..count).for_each(|vector| row[vector * self.outputs.len() + output] = slots[slot * count + vector]);
            }
            for (state, &slot) in self.next.iter().enumerate() {
                slots.copy_within(span(slot), span(parameters + state).start);
            }
        }
        values.iter_mut().enumerate().for_each(|(place, value)| *value = slots[in_slots(place)]);
    }

    /// Plain x86-64 has no fused multiply-add, and calls a library function for each.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    fn run_with_fma(&self, group: Group) {
        self.interpret(group);
    }
}

impl Engine for Interpreter {
    fn vectors_in_flight(&self) -> usize {
        16
    }

    fn run(&self, group: Group) {
        #[cfg(target_arch = "x86_64")]
        if crate::Backend::Avx2.is_available() {
            #[allow(unsafe_code)]
            // SAFETY: the processor has just been found to have both features.
            return unsafe { self.run_with_fma(group) };
        }
        self.interpret(group);
    }
}

#[inline(always)]
fn execute(instructions: &[Instruction], slots: &mut [Vector], count: usize) {
    let slots = Cell::from_mut(slots).as_slice_of_cells();
    let slot = |slot: usize| &slots[slot * count..][..count];
    for instruction in instructions {
        let (result, [a, b, c]) = (slot(instruction.result), instruction.arguments);
        let (a, b, c) = (slot(a), slot(b), slot(c));
        // One arm for each primitive takes the choice of operation out of the loop over lanes.
        macro_rules! lanewise {
            ($($op:ident)*) => {
                match instruction.op {
                    $(Op::$op => for vector in 0..count {
                        let (a, b, c) = (a[vector].get(), b[vector].get(), c[vector].get());
                        let lane = |lane: usize| Op::$op.evaluate(a[lane], b[lane], c[lane]);
                        result[vector].set([lane(0), lane(1), lane(2), lane(3)]);
                    },)*
                    op => unreachable!("lowering removes {op:?}"),
                }
            };
        }
        lanewise!(Add Sub Mul Div Floor Sqrt Less LessEqual Equal NotEqual And Or Xor Select MulAdd MulSub NegMulAdd
            Lesser Greater BitAnd BitOr BitXor ShiftToExponent ShiftFromExponent ShiftToSign Copy);
    }
}

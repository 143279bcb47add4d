//! Encodes vector instructions, in their AVX2 or AVX-512 form.
//!
//! An image holds the constants, each repeated to a full vector, and then the code.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register as X86};

use super::{Place, Register};
use crate::backend::Backend;
use crate::op::{MANTISSA_BITS, Op};

// The six arguments of the System V calling convention, in order.
const VALUES: X86 = X86::RDI;
const SCRATCH: X86 = X86::RSI;
const INPUTS: X86 = X86::RDX;
const OUTPUTS: X86 = X86::RCX;
const OUTPUT_STRIDE_BYTES: X86 = X86::R8;
const STEPS_LEFT: X86 = X86::R9;

/// Which operand a fused multiply-add replaces with its result, and where its other operands go.
#[derive(Clone, Copy)]
pub enum Overwrites {
    /// `first = first * third + second`
    FactorTermSecond,
    /// `first = second * first + third`
    FactorTermThird,
    /// `first = second * third + first`
    Term,
}

/// Builds an instruction whose operand `$rm` is a register or memory, as its place demands.
macro_rules! with_place {
    ($emitter:ident, $place:expr, |$rm:ident| $instruction:expr) => {
        match $place {
            Place::Register(register) => {
                let $rm = $emitter.vector(register);
                $instruction
            }
            place => {
                let $rm = $emitter.memory(place);
                $instruction
            }
        }
    };
}

pub struct Emitter {
    is_avx512: bool,
    vector_bytes: usize,
    constants: Vec<u8>,
    encoder: Encoder,
    position: usize,
}

impl Emitter {
    pub fn new(backend: Backend, constants: &[f64]) -> Self {
        let constants: Vec<u8> =
            constants.iter().flat_map(|value| value.to_le_bytes().repeat(backend.width())).collect();
        Self {
            is_avx512: backend == Backend::Avx512,
            vector_bytes: backend.width() * size_of::<f64>(),
            position: constants.len(),
            constants,
            encoder: Encoder::new(64),
        }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    /// Returns from the function, and gives the image with the offset of its first instruction.
    pub fn finish(mut self) -> (Vec<u8>, usize) {
        self.push(Ok(Instruction::with(Code::VEX_Vzeroupper)));
        self.push(Ok(Instruction::with(Code::Retnq)));
        let entry = self.constants.len();
        ([self.constants, self.encoder.take_buffer()].concat(), entry)
    }

    /// Moves on to the next step, and jumps back to `top` while steps remain.
    pub fn repeat_from(&mut self, top: usize, inputs_per_step: usize) {
        self.push(Instruction::with2(Code::Add_rm64_imm32, INPUTS, (inputs_per_step * size_of::<f64>()) as i32));
        self.push(Instruction::with2(Code::Add_r64_rm64, OUTPUTS, OUTPUT_STRIDE_BYTES));
        self.push(Instruction::with1(Code::Dec_rm64, STEPS_LEFT));
        self.push(Instruction::with_branch(Code::Jne_rel32_64, top as u64));
    }

    /// Copies a vector. One side must be a register.
    pub fn copy(&mut self, to: Place, from: Place) {
        use Code::*;
        let instruction = match (to, from) {
            (Place::Register(to), Place::Input(_)) => {
                let code = self.pick(VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64);
                Instruction::with2(code, self.vector(to), self.memory(from))
            }
            (Place::Register(to), _) => {
                let code = self.pick(VEX_Vmovapd_ymm_ymmm256, EVEX_Vmovapd_zmm_k1z_zmmm512);
                with_place!(self, from, |from| Instruction::with2(code, self.vector(to), from))
            }
            (_, Place::Register(from)) => {
                let code = self.pick(VEX_Vmovapd_ymmm256_ymm, EVEX_Vmovapd_zmmm512_k1z_zmm);
                Instruction::with2(code, self.memory(to), self.vector(from))
            }
            _ => unreachable!("no instruction copies from memory to memory"),
        };
        self.push(instruction);
    }

    /// `result = op(a, b, c)`, for any primitive but the fused ones. Operands past the arity are ignored.
    pub fn plain(&mut self, op: Op, result: Register, a: Register, b: Place, c: Register) {
        use Code::*;
        const ROUND_DOWN_QUIETLY: u32 = 0b1001;
        let (to, first) = (self.vector(result), self.vector(a));
        let binary = |avx2, avx512| with_place!(self, b, |b| Instruction::with3(self.pick(avx2, avx512), to, first, b));
        let immediate = |avx2, avx512, value: u32| Instruction::with3(self.pick(avx2, avx512), to, first, value);
        let shift_left = |bits| immediate(VEX_Vpsllq_ymm_ymm_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8, bits);
        let instruction = match op {
            Op::Add => binary(VEX_Vaddpd_ymm_ymm_ymmm256, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er),
            Op::Sub => binary(VEX_Vsubpd_ymm_ymm_ymmm256, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er),
            Op::Mul => binary(VEX_Vmulpd_ymm_ymm_ymmm256, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er),
            Op::Div => binary(VEX_Vdivpd_ymm_ymm_ymmm256, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er),
            Op::Lesser => binary(VEX_Vminpd_ymm_ymm_ymmm256, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae),
            Op::Greater => binary(VEX_Vmaxpd_ymm_ymm_ymmm256, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae),
            Op::And | Op::BitAnd => binary(VEX_Vandpd_ymm_ymm_ymmm256, EVEX_Vandpd_zmm_k1z_zmm_zmmm512b64),
            Op::Or | Op::BitOr => binary(VEX_Vorpd_ymm_ymm_ymmm256, EVEX_Vorpd_zmm_k1z_zmm_zmmm512b64),
            Op::Xor | Op::BitXor => binary(VEX_Vxorpd_ymm_ymm_ymmm256, EVEX_Vxorpd_zmm_k1z_zmm_zmmm512b64),
            Op::Sqrt => {
                Instruction::with2(self.pick(VEX_Vsqrtpd_ymm_ymmm256, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er), to, first)
            }
            Op::Floor => immediate(
                VEX_Vroundpd_ymm_ymmm256_imm8,
                EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae,
                ROUND_DOWN_QUIETLY,
            ),
            Op::ShiftToExponent => shift_left(MANTISSA_BITS),
            Op::ShiftToSign => shift_left(63),
            Op::ShiftFromExponent => {
                immediate(VEX_Vpsrlq_ymm_ymm_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8, MANTISSA_BITS)
            }
            Op::Copy => return self.copy(Place::Register(result), Place::Register(a)),
            // The numbers are the predicates of `vcmppd`. Only "not equal" holds for a NaN.
            Op::Equal => return self.compare(0, to, first, b),
            Op::Less => return self.compare(1, to, first, b),
            Op::LessEqual => return self.compare(2, to, first, b),
            Op::NotEqual => return self.compare(4, to, first, b),
            Op::Select => return self.select(to, first, b, self.vector(c)),
            _ => unreachable!("{op:?} is not a plain primitive"),
        };
        self.push(instruction);
    }

    /// AVX-512 compares into a mask register. Widening that again spares a second kind of allocation.
    fn compare(&mut self, predicate: u32, to: X86, a: X86, b: Place) {
        let code = self.pick(Code::VEX_Vcmppd_ymm_ymm_ymmm256_imm8, Code::EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae);
        let truth = self.pick(to, X86::K1);
        self.push(with_place!(self, b, |b| Instruction::with4(code, truth, a, b, predicate)));
        if self.is_avx512 {
            self.push(Instruction::with2(Code::EVEX_Vpmovm2q_zmm_kr, to, X86::K1));
        }
    }

    fn select(&mut self, to: X86, truth: X86, if_true: Place, if_false: X86) {
        if self.is_avx512 {
            self.push(Instruction::with2(Code::EVEX_Vpmovq2m_kr_zmm, X86::K1, truth));
            let code = Code::EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64;
            let blend = with_place!(self, if_true, |if_true| Instruction::with3(code, to, if_false, if_true));
            self.push(blend.map(|mut blend| {
                blend.set_op_mask(X86::K1);
                blend
            }));
        } else {
            let code = Code::VEX_Vblendvpd_ymm_ymm_ymmm256_ymm;
            self.push(with_place!(self, if_true, |if_true| Instruction::with4(code, to, if_false, if_true, truth)));
        }
    }

    pub fn fused(&mut self, op: Op, overwrites: Overwrites, first: Register, second: Register, third: Place) {
        use Code::*;
        let forms = match op {
            Op::MulAdd => [
                (VEX_Vfmadd132pd_ymm_ymm_ymmm256, EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er),
                (VEX_Vfmadd213pd_ymm_ymm_ymmm256, EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
                (VEX_Vfmadd231pd_ymm_ymm_ymmm256, EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            Op::MulSub => [
                (VEX_Vfmsub132pd_ymm_ymm_ymmm256, EVEX_Vfmsub132pd_zmm_k1z_zmm_zmmm512b64_er),
                (VEX_Vfmsub213pd_ymm_ymm_ymmm256, EVEX_Vfmsub213pd_zmm_k1z_zmm_zmmm512b64_er),
                (VEX_Vfmsub231pd_ymm_ymm_ymmm256, EVEX_Vfmsub231pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            Op::NegMulAdd => [
                (VEX_Vfnmadd132pd_ymm_ymm_ymmm256, EVEX_Vfnmadd132pd_zmm_k1z_zmm_zmmm512b64_er),
                (VEX_Vfnmadd213pd_ymm_ymm_ymmm256, EVEX_Vfnmadd213pd_zmm_k1z_zmm_zmmm512b64_er),
                (VEX_Vfnmadd231pd_ymm_ymm_ymmm256, EVEX_Vfnmadd231pd_zmm_k1z_zmm_zmmm512b64_er),
            ],
            _ => unreachable!("{op:?} is not fused"),
        };
        let (avx2, avx512) = forms[overwrites as usize];
        let (code, first, second) = (self.pick(avx2, avx512), self.vector(first), self.vector(second));
        self.push(with_place!(self, third, |third| Instruction::with3(code, first, second, third)));
    }

    fn pick<T>(&self, avx2: T, avx512: T) -> T {
        if self.is_avx512 { avx512 } else { avx2 }
    }

    fn vector(&self, register: Register) -> X86 {
        self.pick(X86::YMM0, X86::ZMM0) + register as u32
    }

    fn memory(&self, place: Place) -> MemoryOperand {
        let (base, offset) = match place {
            // The encoder takes the target's own position, and finds the distance itself.
            Place::Constant(index) => (X86::RIP, index * self.vector_bytes),
            Place::Value(index) => (VALUES, index * self.vector_bytes),
            Place::Scratch(index) => (SCRATCH, index * self.vector_bytes),
            Place::Input(index) => (INPUTS, index * size_of::<f64>()),
            Place::Output(index) => (OUTPUTS, index * self.vector_bytes),
            Place::Register(_) => unreachable!("a register has no address"),
        };
        MemoryOperand::with_base_displ(base, offset as i64)
    }

    fn push(&mut self, instruction: Result<Instruction, IcedError>) {
        let length = instruction.and_then(|instruction| self.encoder.encode(&instruction, self.position as u64));
        self.position += length.expect("the emitter makes only instructions that exist");
    }
}

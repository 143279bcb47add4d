//! The operations of an expression graph, and what each means on plain numbers.

use strum::{EnumIter, EnumString, IntoStaticStr};

/// An operation on one to three values.
///
/// The names that parse from text are part of the model-file format. The rest exist only in lowered graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumString, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    Add,
    Sub,
    Mul,
    Div,
    Neg,
    Abs,
    Sign,
    Floor,
    Sqrt,
    /// NaN if either argument is, as in NumPy.
    Min,
    Max,
    Exp,
    Expm1,
    Log,
    Log1p,
    Pow,
    Sin,
    Cos,
    Tanh,
    Atan2,
    Less,
    LessEqual,
    Equal,
    NotEqual,
    And,
    Or,
    Xor,
    Not,
    /// `if a { b } else { c }`.
    Select,
    /// `a * b + c`, rounded once.
    #[strum(disabled)]
    MulAdd,
    /// `a * b - c`, rounded once.
    #[strum(disabled)]
    MulSub,
    /// `c - a * b`, rounded once.
    #[strum(disabled)]
    NegMulAdd,
    /// `if a < b { a } else { b }`: the processor's minimum, which passes on a NaN in `b` only.
    #[strum(disabled)]
    Lesser,
    /// `if a > b { a } else { b }`.
    #[strum(disabled)]
    Greater,
    #[strum(disabled)]
    BitAnd,
    #[strum(disabled)]
    BitOr,
    #[strum(disabled)]
    BitXor,
    /// Moves the lowest bits into the exponent field.
    #[strum(disabled)]
    ShiftToExponent,
    /// Moves the sign and exponent fields into the lowest bits.
    #[strum(disabled)]
    ShiftFromExponent,
    /// Moves the lowest bit into the sign.
    #[strum(disabled)]
    ShiftToSign,
    #[strum(disabled)]
    Copy,
}

pub(crate) const MANTISSA_BITS: u32 = 52;

/// A truth value as the vector units hold it: all bits set, or none.
#[inline(always)]
pub(crate) fn mask(truth: bool) -> f64 {
    f64::from_bits(if truth { u64::MAX } else { 0 })
}

impl Op {
    pub fn arity(self) -> usize {
        use Op::*;
        match self {
            Neg | Abs | Sign | Floor | Sqrt | Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Not => 1,
            ShiftToExponent | ShiftFromExponent | ShiftToSign | Copy => 1,
            Select | MulAdd | MulSub | NegMulAdd => 3,
            _ => 2,
        }
    }

    pub(crate) fn is_commutative(self) -> bool {
        use Op::*;
        matches!(self, Add | Mul | Equal | NotEqual | And | Or | Xor | BitAnd | BitOr | BitXor)
    }

    pub(crate) fn gives_truth(self) -> bool {
        use Op::*;
        matches!(self, Less | LessEqual | Equal | NotEqual | And | Or | Xor | Not)
    }

    /// Whether an argument must be a truth value (`true`) or a number (`false`). `None` takes raw bits.
    pub(crate) fn takes_truth(self, position: usize) -> Option<bool> {
        use Op::*;
        match self {
            And | Or | Xor | Not => Some(true),
            Select => Some(position == 0),
            BitAnd | BitOr | BitXor | Copy => None,
            _ => Some(false),
        }
    }

    /// The value on plain numbers, with truth values as masks. Arguments past the arity are ignored.
    #[inline(always)]
    pub(crate) fn evaluate(self, a: f64, b: f64, c: f64) -> f64 {
        use Op::*;
        let (a_bits, b_bits) = (a.to_bits(), b.to_bits());
        let pick = |first: bool| if first { a } else { b };
        match self {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Neg => -a,
            Abs => a.abs(),
            Sign if a == 0.0 => a,
            Sign => a.signum(),
            Floor => a.floor(),
            Sqrt => a.sqrt(),
            Min => pick(a < b || a.is_nan()),
            Max => pick(a > b || a.is_nan()),
            Exp => a.exp(),
            Expm1 => a.exp_m1(),
            Log => a.ln(),
            Log1p => a.ln_1p(),
            Pow => a.powf(b),
            Sin => a.sin(),
            Cos => a.cos(),
            Tanh => a.tanh(),
            Atan2 => a.atan2(b),
            Less => mask(a < b),
            LessEqual => mask(a <= b),
            Equal => mask(a == b),
            NotEqual => mask(a != b),
            Not => f64::from_bits(!a_bits),
            Select => f64::from_bits(a_bits & b_bits | !a_bits & c.to_bits()),
            MulAdd => a.mul_add(b, c),
            MulSub => a.mul_add(b, -c),
            NegMulAdd => (-a).mul_add(b, c),
            Lesser => pick(a < b),
            Greater => pick(a > b),
            And | BitAnd => f64::from_bits(a_bits & b_bits),
            Or | BitOr => f64::from_bits(a_bits | b_bits),
            Xor | BitXor => f64::from_bits(a_bits ^ b_bits),
            ShiftToExponent => f64::from_bits(a_bits << MANTISSA_BITS),
            ShiftFromExponent => f64::from_bits(a_bits >> MANTISSA_BITS),
            ShiftToSign => f64::from_bits(a_bits << 63),
            Copy => a,
        }
    }
}

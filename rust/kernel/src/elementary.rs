//! Elementary functions as straight-line arithmetic, so that every back end vectorises them alike.
//!
//! Each reduces its argument to a short interval and sums a Taylor series there, to within a few units in
//! the last place. They depart from the C library in three ways: `exp` gives zero below about 3e-308,
//! `sin` and `cos` give NaN beyond 1e15, and the error of `pow` grows with the logarithm of its result.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2};

use crate::graph::Expr;
use crate::op::{MANTISSA_BITS, Op};

const TWO_TO_52: f64 = (1u64 << MANTISSA_BITS) as f64;
/// Adding this rounds to a whole number, and leaves that number in the lowest bits.
const ROUNDER: f64 = 1.5 * TWO_TO_52;
const EXPONENT_BIAS: f64 = 1023.0;
/// What the nearest `f64` misses of each constant.
const LN_2_TAIL: f64 = 2.319_046_813_846_299_6e-17;
const PI_TAILS: [f64; 2] = [1.224_646_799_147_353_2e-16, -2.994_769_809_718_339_7e-33];

fn inverse_factorial(n: i32) -> f64 {
    1.0 / (1..=n).map(f64::from).product::<f64>()
}

/// The sum of `coefficient(k) * x^k` for `k < terms`.
///
/// Even and odd terms form two chains, which halves the latency of Horner's rule at one more product.
fn series(x: Expr<'_>, terms: i32, coefficient: impl Fn(i32) -> f64) -> Expr<'_> {
    let square = x * x;
    let mut chains = [None::<Expr>; 2];
    for k in (0..terms).rev() {
        let (chain, term) = (&mut chains[k as usize % 2], x.graph.number(coefficient(k)));
        *chain = Some(chain.map_or(term, |sum| sum.mul_add(square, term)));
    }
    let [even, odd] = chains.map(|chain| chain.expect("a series has two terms or more"));
    odd.mul_add(x, even)
}

/// Keeps a NaN.
fn clamp(x: Expr<'_>, low: f64, high: f64) -> Expr<'_> {
    let graph = x.graph;
    graph.number(high).with(Op::Lesser, graph.number(low).with(Op::Greater, x))
}

pub fn abs(x: Expr<'_>) -> Expr<'_> {
    x.with(Op::BitAnd, f64::from_bits(u64::MAX >> 1))
}

fn sign_bit(x: Expr<'_>) -> Expr<'_> {
    x.with(Op::BitAnd, -0.0)
}

pub fn sign(x: Expr<'_>) -> Expr<'_> {
    // A zero or a NaN is its own sign.
    x.graph.number(0.0).with(Op::Less, abs(x)).select(sign_bit(x).with(Op::BitOr, 1.0), x)
}

/// Writes `x` as `n ln 2 + r`, and returns `2^(n + offset)` and `r`.
fn split_exponent(x: Expr<'_>, offset: f64) -> (Expr<'_>, Expr<'_>) {
    let rounder = ROUNDER + EXPONENT_BIAS + offset;
    let shifted = x.mul_add(LOG2_E, rounder);
    let n = shifted - rounder;
    (shifted.then(Op::ShiftToExponent), n.mul_add(-LN_2_TAIL, n.mul_add(-LN_2, x)))
}

pub fn exp(x: Expr<'_>) -> Expr<'_> {
    // Half the power and twice the series: 2^1024 has no f64, and the least power then reads as zero.
    let (half_power, r) = split_exponent(clamp(x, -708.5, 710.0), -1.0);
    half_power * series(r, 13, |k| 2.0 * inverse_factorial(k))
}

/// `exp(x) - 1` for `x` in -708..709.
fn bounded_expm1(x: Expr<'_>) -> Expr<'_> {
    let (power, r) = split_exponent(x, 0.0);
    let small = (r * r).mul_add(series(r, 12, |k| inverse_factorial(k + 2)), r);
    power.mul_add(small, power - 1.0)
}

pub fn expm1(x: Expr<'_>) -> Expr<'_> {
    // Past 709 the power of two would overflow before the result does, so the excess is a factor.
    let excess = clamp(x - 709.0, 0.0, 1.0);
    bounded_expm1(clamp(x, -40.0, 709.0)) * series(excess, 18, inverse_factorial)
}

pub fn tanh(x: Expr<'_>) -> Expr<'_> {
    let grown = bounded_expm1(clamp(x + x, -40.0, 40.0));
    grown / (grown + 2.0)
}

pub fn log(x: Expr<'_>) -> Expr<'_> {
    let subnormal = x.with(Op::Less, f64::MIN_POSITIVE);
    let normal = x * subnormal.select(TWO_TO_52, 1.0);
    let bias = TWO_TO_52 + EXPONENT_BIAS;
    let exponent = normal.then(Op::ShiftFromExponent).with(Op::BitOr, TWO_TO_52)
        - subnormal.select(bias + f64::from(MANTISSA_BITS), bias);
    let mantissa = normal.with(Op::BitAnd, f64::from_bits((1 << MANTISSA_BITS) - 1)).with(Op::BitOr, 1.0);

    // log(m / c) = 2 atanh((m - c) / (m + c)), where c is whichever of 1 and 2 is nearer to m.
    let centre = mantissa.with(Op::Less, SQRT_2).select(1.0, 2.0);
    let exponent = exponent + (centre - 1.0);
    let s = (mantissa - centre) / (mantissa + centre);
    let tail = (s * (s * s)).mul_add(series(s * s, 9, |k| 2.0 / f64::from(2 * k + 3)), s + s);
    let finite = exponent.mul_add(LN_2, tail);

    let positive = x.graph.number(0.0).with(Op::Less, x);
    let at_zero_or_below = x.with(Op::Equal, 0.0).select(f64::NEG_INFINITY, f64::NAN);
    positive.select(x.with(Op::Less, f64::INFINITY).select(finite, x), at_zero_or_below)
}

pub fn log1p(x: Expr<'_>) -> Expr<'_> {
    let rounded = x + 1.0;
    let lost = (x - (rounded - 1.0)) / rounded;
    log(rounded) + lost.with(Op::Equal, lost).select(lost, 0.0)
}

pub fn pow<'g>(x: Expr<'g>, y: Expr<'g>, x_may_be_negative: bool) -> Expr<'g> {
    let magnitude = abs(x);
    let gives_one = y.with(Op::Equal, 0.0).with(Op::Or, magnitude.with(Op::Equal, 1.0));
    let power = gives_one.select(1.0, exp(y * log(magnitude)));
    if !x_may_be_negative {
        return power;
    }
    let is_whole = |value: Expr<'g>| value.then(Op::Floor).with(Op::Equal, value);
    let is_odd = is_whole(y * 0.5).with(Op::Xor, is_whole(y));
    let signed = power.with(Op::BitXor, sign_bit(x).with(Op::BitAnd, is_odd));
    let is_negative = x.with(Op::Less, 0.0).with(Op::And, magnitude.with(Op::Less, f64::INFINITY));
    is_whole(y).select(signed, is_negative.select(f64::NAN, power))
}

/// `sin(x + shift * pi)`.
pub fn shifted_sin(x: Expr<'_>, shift: f64) -> Expr<'_> {
    let rounded = x.mul_add(FRAC_1_PI, shift) + ROUNDER;
    let half_turns = rounded - ROUNDER - shift;
    let r = [PI, PI_TAILS[0], PI_TAILS[1]].iter().fold(x, |r, part| half_turns.mul_add(-part, r));
    let tail = series(r * r, 10, |k| -(-1f64).powi(k) * inverse_factorial(2 * k + 3));
    let sine = (r * (r * r)).mul_add(tail, r).with(Op::BitXor, rounded.then(Op::ShiftToSign));
    abs(x).with(Op::Less, 1e15).select(sine, f64::NAN)
}

pub fn atan2<'g>(y: Expr<'g>, x: Expr<'g>) -> Expr<'g> {
    let (rise, run) = (abs(y), abs(x));
    let steep = run.with(Op::Less, rise);
    let ratio = steep.select(run, rise) / steep.select(rise, run);
    // Equal sides may be 0 / 0 or inf / inf.
    let ratio = rise.with(Op::Equal, run).select(rise.with(Op::NotEqual, 0.0), ratio);

    let near_axis = ratio.with(Op::Less, SQRT_2 - 1.0);
    let z = near_axis.select(ratio, (ratio - 1.0) / (ratio + 1.0));
    let tail = series(z * z, 19, |k| -(-1f64).powi(k) / f64::from(2 * k + 3));
    let octant = (z * (z * z)).mul_add(tail, z) + near_axis.select(0.0, FRAC_PI_4);

    let quadrant = steep.select(FRAC_PI_2 - octant, octant);
    let leftward = sign_bit(x).with(Op::BitOr, 1.0).with(Op::Less, 0.0);
    leftward.select(PI - quadrant, quadrant).with(Op::BitXor, sign_bit(y))
}

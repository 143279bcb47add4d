//! Each operation against the C library.

use freerun_kernel::{Backend, Op};
use rand::RngExt;

use crate::{SPECIAL_VALUES, applying, run, seeded};

type Reference = fn(f64, f64) -> f64;

fn number(truth: bool) -> f64 {
    f64::from(u8::from(truth))
}

/// Each operation, what it should give, and how far off it may be in units of the last place.
const REFERENCES: [(Op, Reference, f64); 28] = [
    (Op::Add, |a, b| a + b, 0.0),
    (Op::Sub, |a, b| a - b, 0.0),
    (Op::Mul, |a, b| a * b, 0.0),
    (Op::Div, |a, b| a / b, 0.0),
    (Op::Neg, |a, _| -a, 0.0),
    (Op::Abs, |a, _| a.abs(), 0.0),
    (Op::Sign, |a, _| if a == 0.0 { 0.0 } else { a.signum() }, 0.0),
    (Op::Floor, |a, _| a.floor(), 0.0),
    (Op::Sqrt, |a, _| a.sqrt(), 0.0),
    (Op::Min, |a, b| if a.is_nan() || b.is_nan() { f64::NAN } else { a.min(b) }, 0.0),
    (Op::Max, |a, b| if a.is_nan() || b.is_nan() { f64::NAN } else { a.max(b) }, 0.0),
    (Op::Exp, |a, _| a.exp(), 3.0),
    (Op::Expm1, |a, _| a.exp_m1(), 3.0),
    (Op::Log, |a, _| a.ln(), 3.0),
    (Op::Log1p, |a, _| a.ln_1p(), 3.0),
    (Op::Pow, f64::powf, 4.0),
    (Op::Sin, |a, _| if a.abs() < 1e15 { a.sin() } else { f64::NAN }, 3.0),
    (Op::Cos, |a, _| if a.abs() < 1e15 { a.cos() } else { f64::NAN }, 3.0),
    (Op::Tanh, |a, _| a.tanh(), 3.0),
    (Op::Atan2, f64::atan2, 3.0),
    (Op::Less, |a, b| number(a < b), 0.0),
    (Op::LessEqual, |a, b| number(a <= b), 0.0),
    (Op::Equal, |a, b| number(a == b), 0.0),
    (Op::NotEqual, |a, b| number(a != b), 0.0),
    (Op::And, |a, b| number(a != 0.0 && b != 0.0), 0.0),
    (Op::Or, |a, b| number(a != 0.0 || b != 0.0), 0.0),
    (Op::Xor, |a, b| number((a != 0.0) != (b != 0.0)), 0.0),
    (Op::Not, |a, _| number(a == 0.0), 0.0),
];

fn check_on(pairs: &[[f64; 2]]) {
    for (backend, (op, reference, ulps)) in Backend::available().flat_map(|b| REFERENCES.map(|case| (b, case))) {
        let rows: Vec<_> = pairs.iter().map(|pair| pair[..op.arity()].to_vec()).collect();
        for (&[a, b], results) in pairs.iter().zip(run(&applying(op), backend, &rows, &[], 1)) {
            let (found, expected) = (results[0], reference(a, b));
            let growth = if op == Op::Pow { 1.0 + expected.abs().ln().abs().min(750.0) } else { 1.0 };
            let underflow = if matches!(op, Op::Exp | Op::Pow) { 4e-308 } else { 0.0 };
            let allowed = ulps * growth * f64::EPSILON * expected.abs() + underflow;
            let close = expected.is_finite() && (found - expected).abs() <= allowed;
            let same = found == expected || found.is_nan() && expected.is_nan();
            assert!(same || close, "{backend}: {op:?}({a:e}, {b:e}) gave {found:e}, not {expected:e}");
        }
    }
}

#[test]
fn special_values_match_the_c_library() {
    check_on(&SPECIAL_VALUES.iter().flat_map(|&a| SPECIAL_VALUES.map(|b| [a, b])).collect::<Vec<_>>());
}

#[test]
fn values_of_every_size_match_the_c_library() {
    let mut rng = seeded(0);
    let mut draw = |decades: f64| rng.random_range(-1.0..1.0) * 10f64.powf(rng.random_range(-decades..=decades));
    for decades in [0.5, 3.0, 16.0, 300.0] {
        check_on(&(0..5000).map(|_| [draw(decades), draw(decades)]).collect::<Vec<_>>());
    }
}

#[test]
fn the_branch_not_taken_may_be_nan() {
    let rows = [vec![1.0, 2.0, f64::NAN], vec![0.0, f64::NAN, 3.0]];
    for backend in Backend::available() {
        let results = run(&applying(Op::Select), backend, &rows, &[], 1);
        assert_eq!([results[0][0], results[1][0]], [2.0, 3.0]);
    }
}

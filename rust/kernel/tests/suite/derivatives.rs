//! Tangents against finite differences.

use freerun_kernel::{Backend, Op, Recurrence, Shape, Step};
use rand::RngExt;
use strum::IntoEnumIterator;

use crate::{applying, run, seeded};

/// Compares the first output's tangent with a central difference, along a random direction.
fn check(recurrence: &Recurrence, point: &[f64], direction: &[f64], steps: usize) {
    let shape = recurrence.shape();
    let moved = |by: f64| point.iter().zip(direction).map(|(x, d)| x + by * d).collect::<Vec<_>>();
    let (p, x) = point.split_at(shape.parameters);
    let (dp, dx) = direction.split_at(shape.parameters);
    for backend in Backend::available() {
        let sides = run(recurrence, backend, &[moved(1e-6), moved(-1e-6)], &[], steps);
        let tangents = run(&recurrence.with_tangents(), backend, &[[p, dp, x, dx].concat()], &[], steps);
        for step in 0..steps {
            let (expected, found) = ((sides[0][step] - sides[1][step]) / 2e-6, tangents[0][2 * step + 1]);
            let agree = (found - expected).abs() < 1e-6 * (1.0 + expected.abs());
            assert!(agree || sides[0][step].is_nan(), "{backend} at {point:?}: {found}, not {expected}");
        }
    }
}

#[test]
fn every_operation_has_the_right_derivative() {
    let mut rng = seeded(1);
    for op in Op::iter().flat_map(|op| [op; 20]) {
        let mut draw = || {
            (0..op.arity())
                .map(|_| rng.random_range(-10..20) as f64 / 10.0 + rng.random_range(0.02..0.08))
                .collect::<Vec<_>>()
        };
        check(&applying(op), &draw(), &draw(), 1);
    }
}

#[test]
fn tangents_are_carried_through_time() {
    let pendulum = Recurrence::new(Shape { parameters: 2, states: 2, inputs: 0 }, |v| {
        let (&[gravity, drag], &[angle, speed]) = (v.parameters, v.states) else { unreachable!() };
        let torque = gravity * angle.then(Op::Sin) + drag * speed * speed.then(Op::Abs);
        Step { next: vec![angle + 0.1 * speed, speed - 0.1 * torque], outputs: vec![angle] }
    });
    check(&pendulum, &[2.0, 0.4, 1.0, 0.2], &[0.3, -1.0, 0.5, 0.7], 50);
}

#[test]
fn derivatives_stay_finite_at_rest_and_behind_a_guard() {
    let guarded = Recurrence::new(Shape { parameters: 2, states: 0, inputs: 0 }, |v| {
        let (x, n) = (v.parameters[0], v.parameters[1]);
        let root = v.graph.number(0.0).with(Op::Less, x).select(x.then(Op::Sqrt), 0.0);
        let outputs = vec![root, x.then(Op::Abs).then(Op::Sqrt), x.then(Op::Abs).with(Op::Pow, n)];
        Step { next: vec![], outputs }
    });
    for backend in Backend::available() {
        let rows = [vec![0.0, 0.3, 1.0, 1.0], vec![-1.0, 0.3, 1.0, 1.0]];
        let results = run(&guarded.with_tangents(), backend, &rows, &[], 1);
        assert!(results.iter().flatten().all(|value| value.is_finite()), "{backend}: {results:?}");
    }
}

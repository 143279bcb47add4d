//! Integrators, holds and sensitivities against closed forms.

use std::sync::Arc;

use freerun_dynamics::*;
use freerun_kernel::{Backend, Expr, Function, Op, Shape};
use freerun_search::{LeastSquares, Objective};

type Rate = for<'g> fn(Expr<'g>, Expr<'g>, Expr<'g>) -> Expr<'g>;

/// One observed state, whose derivative is `rate(parameter, state, input)`.
fn system(rate: Rate, scheme: Scheme, backend: Backend) -> System {
    let equations = Equations {
        shape: Shape { parameters: 1, states: 1, inputs: 1 },
        update: Function::new(3, |_, v| vec![rate(v[0], v[1], v[2])]),
        observe: Function::new(3, |_, v| vec![v[1]]),
        limits: vec![(f64::NEG_INFINITY, f64::INFINITY)],
    };
    System::new(equations, scheme, Loss::Squares, None, backend)
}

fn rk4() -> Scheme {
    Scheme::named("rk4").unwrap()
}

fn schedule(
    scheme: Scheme,
    input: Vec<f64>,
    hold: Hold,
    dt: f64,
    substeps: usize,
    y: Option<Vec<f64>>,
) -> Schedule<'static> {
    let samples = input.len();
    let targets = y.into_iter().map(|values| Target { values, weights: vec![1.0; samples] }).collect();
    let record = Record {
        samples,
        times: Times::Even(dt),
        inputs: vec![Input { signal: input.into(), hold, delay: None, before: None }],
        targets,
        periodic: false,
    };
    Schedule::new(record, scheme, Stepping { substeps, usual_interval: None, lead_in: 0, first: 0 })
}

fn run(system: &System, input: &[f64], hold: Hold, dt: f64, substeps: usize, values: [f64; 2]) -> Trajectory {
    let schedule = schedule(system.scheme, input.to_vec(), hold, dt, substeps, None);
    simulate(system, &schedule, &values, &Cancel::default()).unwrap()
}

#[test]
fn each_integrator_converges_at_its_order() {
    // x' = -a t x^2 has the solution 1 / (1 + a t^2 / 2).
    for (scheme, backend) in Scheme::integrators().flat_map(|s| Backend::available().map(move |b| (s, b))) {
        let system = system(|a, x, t| -a * t * x * x, scheme, backend);
        let error =
            |substeps| (run(&system, &[0.0, 1.0], Hold::Linear, 1.0, substeps, [3.0, 1.0]).outputs[1] - 0.4).abs();
        let order = (error(64) / error(128)).log2();
        assert!((order - f64::from(scheme.order())).abs() < 0.3, "{} on {backend}: {order}", scheme.name());
    }
}

#[test]
fn the_smooth_hold_follows_five_samples_a_cycle() {
    let frequency = std::f64::consts::TAU / 5.0;
    let input: Vec<_> = (0..300).map(|k| (frequency * f64::from(k)).cos()).collect();
    let integral = run(&system(|_, _, u| u, rk4(), Backend::fastest()), &input, Hold::Smooth, 1.0, 8, [0.0; 2]).outputs;
    let exact = |k: usize| (frequency * k as f64).sin() / frequency;
    let worst = (10..290).map(|k| (integral[k] - integral[10] - exact(k) + exact(10)).abs()).fold(0.0, f64::max);
    assert!(worst < 1e-4, "{worst}");
}

fn tank_problem(backend: Backend) -> Problem {
    let system = Arc::new(system(|a, x, u| u - a * x.then(Op::Sqrt), rk4(), backend));
    let input: Vec<_> = (0..700).map(|k| 1.5 + (0.03 * f64::from(k)).sin()).collect();
    let measured = run(&system, &input, Hold::Zoh, 0.1, 2, [1.0, 2.0]).outputs;
    let schedule = schedule(rk4(), input, Hold::Zoh, 0.1, 2, Some(measured));
    let part = Part { schedule, sources: vec![Source::Free(0), Source::Free(1)] };
    Problem::new(system, vec![part], vec![Axis::Log(0.1, 100.0), Axis::Linear(0.5, 5.0)])
}

#[test]
fn every_kind_of_derivative_gives_the_gradient_of_the_cost() {
    for backend in Backend::available() {
        let (problem, cancel) = (&tank_problem(backend), &Cancel::default());
        for differentiation in
            [Differentiation::Tangents, Differentiation::Forward(1e-8), Differentiation::Central(1e-5)]
        {
            let evaluator = Evaluator { problem, differentiation, cancel };
            let costs =
                evaluator.costs(&[0.3 + 1e-6, 0.6, 0.3 - 1e-6, 0.6, 0.3, 0.6 + 1e-6, 0.3, 0.6 - 1e-6], None).unwrap();
            let gradient = &evaluator.linearize(&[0.9, 0.9, 0.3, 0.6]).unwrap()[1].gradient;
            for axis in 0..2 {
                let expected = (costs[2 * axis] - costs[2 * axis + 1]) / 4e-6;
                assert!(
                    (gradient[axis] / expected - 1.0).abs() < 1e-5,
                    "{differentiation:?}: {gradient:?}, not {expected}"
                );
            }
        }
    }
}

#[test]
fn a_ceiling_changes_only_the_costs_above_it() {
    let problem = &tank_problem(Backend::fastest());
    let evaluator = Evaluator { problem, differentiation: Differentiation::Tangents, cancel: &Cancel::default() };
    let points: Vec<_> = (0..202).map(|index| (0.618 * f64::from(index)).fract()).collect();
    let (full, cut) = (evaluator.costs(&points, None).unwrap(), evaluator.costs(&points, Some(&[900.0; 101])).unwrap());
    assert!(full.iter().zip(&cut).all(|(&full, &cut)| if full <= 900.0 { cut == full } else { cut > 900.0 }));
    assert!(full.iter().zip(&cut).filter(|(full, cut)| cut < full).count() > 20, "nothing was abandoned");
    assert!(full.iter().any(|&cost| cost <= 900.0) && full.contains(&f64::INFINITY));
}

#[test]
fn a_cancelled_run_stops() {
    let (problem, cancel) = (&tank_problem(Backend::fastest()), &Cancel::default());
    cancel.request();
    assert!(
        Evaluator { problem, differentiation: Differentiation::Tangents, cancel }.costs(&[0.5, 0.5], None).is_err()
    );
}

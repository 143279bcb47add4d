//! The roll-outs that fits spend their time in, on every back end. Throughput counts steps times candidates.
//!
//! To profile one: `perf record -- cargo bench --bench kernel -- cost/bouc_wen/avx2 --profile-time 5`.

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use freerun_dynamics::*;
use freerun_kernel::{Backend, Expr, Function, Op, Shape};
use freerun_search::{LeastSquares, Objective};

const SAMPLES: usize = 30_000;
const CANDIDATES: usize = 128;

struct Model {
    name: &'static str,
    states: usize,
    ranges: &'static [(f64, f64)],
    rates: for<'g> fn(&[Expr<'g>]) -> Vec<Expr<'g>>,
}

const MODELS: [Model; 3] = [
    Model {
        name: "bouc_wen",
        states: 3,
        ranges: &[(1.5, 2.5), (5.0, 30.0), (4e4, 6e4), (4e4, 6e4), (7e2, 9e2), (-1.2e3, -1e3)],
        rates: |arguments| {
            let &[m, c, k, alpha, bg, bd, y, v, z, force] = arguments else { unreachable!() };
            let hysteresis = alpha * v - bg * v.then(Op::Abs) * z - bd * v * z.then(Op::Abs);
            vec![v, (force - c * v - k * y - z) / m, hysteresis]
        },
    },
    Model {
        name: "stribeck",
        states: 2,
        ranges: &[(1.5, 2.5), (4e4, 6e4), (5.0, 10.0), (2.0, 4.0), (0.05, 0.2)],
        rates: |arguments| {
            let &[m, k, sliding, extra, speed, y, v, force] = arguments else { unreachable!() };
            let friction = (sliding + extra * (-(v / speed) * (v / speed)).then(Op::Exp)) * (100.0 * v).then(Op::Tanh);
            vec![v, (force - k * y - friction) / m]
        },
    },
    Model {
        name: "tanks",
        states: 2,
        ranges: &[(0.01, 0.1); 3],
        rates: |arguments| {
            let &[k1, k2, k3, upper, lower, pump] = arguments else { unreachable!() };
            let (first, second) = (k1 * upper.then(Op::Abs).then(Op::Sqrt), k2 * lower.then(Op::Abs).then(Op::Sqrt));
            vec![k3 * pump - first, first - second]
        },
    },
];

fn system(model: &Model, backend: Backend) -> System {
    let shape = Shape { parameters: model.ranges.len(), states: model.states, inputs: 1 };
    let equations = Equations {
        shape,
        update: Function::new(shape.arity(), |_, arguments| (model.rates)(arguments)),
        observe: Function::new(shape.arity(), |_, arguments| vec![arguments[shape.parameters]]),
        limits: vec![(f64::NEG_INFINITY, f64::INFINITY); model.states],
    };
    System::new(equations, Scheme::named("rk4").unwrap(), Loss::Squares, None, backend)
}

fn schedule(system: &System, samples: usize, outputs: usize) -> Schedule<'static> {
    let force: Vec<_> = (0..samples).map(|sample| 100.0 * (0.01 * sample as f64).sin()).collect();
    let targets = vec![Target { values: vec![0.0; samples], weights: vec![1.0; samples] }; outputs];
    let record = Record {
        samples,
        times: Times::Even(1.0 / 15e3),
        inputs: vec![Input { signal: force.into(), hold: Hold::Linear, delay: None, before: None }],
        targets,
        periodic: false,
    };
    Schedule::new(record, system.scheme, Stepping { substeps: 1, usual_interval: None, lead_in: 0, first: 0 })
}

fn problem(model: &Model, backend: Backend, samples: usize) -> Problem {
    let system = Arc::new(system(model, backend));
    let sources = (0..model.ranges.len()).map(Source::Free).chain(vec![Source::Fixed(0.0); model.states]).collect();
    let part = Part { schedule: schedule(&system, samples, 1), sources };
    Problem::new(system, vec![part], model.ranges.iter().map(|&(low, high)| Axis::Linear(low, high)).collect())
}

fn roll_outs(criterion: &mut Criterion) {
    let cancel = &Cancel::default();
    for (model, backend) in MODELS.iter().flat_map(|model| Backend::available().map(move |backend| (model, backend))) {
        let problem = &problem(model, backend, SAMPLES);
        let points: Vec<_> = (0..CANDIDATES * model.ranges.len()).map(|index| (0.618 * index as f64).fract()).collect();
        let point = &points[..model.ranges.len()];
        let evaluator = |differentiation| Evaluator { problem, differentiation, cancel };
        let mut measure = |group: &str, steps: usize, work: &dyn Fn()| {
            let mut group = criterion.benchmark_group(group);
            group.throughput(Throughput::Elements(steps as u64)).sample_size(10);
            group.bench_function(BenchmarkId::new(model.name, backend), |bencher| bencher.iter(work));
        };

        measure("cost", SAMPLES * CANDIDATES, &|| drop(evaluator(Differentiation::Tangents).costs(&points, None)));
        measure("tangents", SAMPLES, &|| drop(evaluator(Differentiation::Tangents).linearize(point)));
        measure("differences", SAMPLES * 16, &|| {
            drop(evaluator(Differentiation::Forward(1e-7)).linearize(&points[..16 * point.len()]))
        });

        let system = system(model, backend);
        let schedule = schedule(&system, SAMPLES, 0);
        let values: Vec<_> = model.ranges.iter().map(|range| range.0).chain(vec![0.0; model.states]).collect();
        measure("simulate", SAMPLES, &|| drop(simulate(&system, &schedule, &values, cancel)));
        measure("compile", 1, &|| {
            drop(
                Evaluator {
                    problem: &self::problem(model, backend, 2),
                    differentiation: Differentiation::Tangents,
                    cancel,
                }
                .costs(&points, None),
            );
        });
    }
}

criterion_group!(benches, roll_outs);
criterion_main!(benches);

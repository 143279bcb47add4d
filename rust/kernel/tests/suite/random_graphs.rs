//! Random recurrences: every back end gives the same bits, whatever else is in the batch.

use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use freerun_kernel::{Backend, Expr, Function, Op, Recurrence, Shape, Step};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use strum::IntoEnumIterator;

use crate::{SPECIAL_VALUES, applying, run, seeded};

fn usual_value(rng: &mut ChaCha8Rng) -> f64 {
    if rng.random_bool(0.03) { *SPECIAL_VALUES.choose(rng).unwrap() } else { rng.random_range(-2.0..2.0) }
}

/// Now and then of any size, where the elementary functions may depart from the C library.
fn any_value(rng: &mut ChaCha8Rng) -> f64 {
    match rng.random_range(0..100) {
        0..3 => *SPECIAL_VALUES.choose(rng).unwrap(),
        3 => f64::from_bits(rng.random()),
        _ => rng.random_range(-2.0..2.0),
    }
}

/// Results for each state and three outputs. Far-reaching arguments force spills.
fn random_function(
    rng: &mut ChaCha8Rng,
    shape: Shape,
    ops: &[Op],
    size: usize,
    constant: fn(&mut ChaCha8Rng) -> f64,
) -> Function {
    Function::new(shape.arity(), |graph, arguments| {
        let mut pool: Vec<Expr> = arguments.to_vec();
        pool.extend((0..3).map(|_| graph.number(constant(rng))));
        let reach = *[4, 30, 1000].choose(rng).unwrap();
        let pick = |rng: &mut ChaCha8Rng, count: usize| {
            let first = if rng.random_bool(0.2) { 0 } else { count.saturating_sub(reach) };
            rng.random_range(first..count)
        };
        for _ in 0..size {
            let op = *ops.choose(rng).unwrap();
            let operands: Vec<_> = (0..op.arity()).map(|_| pool[pick(rng, pool.len())]).collect();
            pool.push(graph.apply(op, &operands));
        }
        (0..shape.states + 3).map(|_| pool[pick(rng, pool.len())]).collect()
    })
}

fn as_recurrence(function: &Function, shape: Shape) -> Recurrence {
    Recurrence::new(shape, |v| {
        let mut next = function.call(v.graph, &[v.parameters, v.states, v.inputs].concat());
        Step { outputs: next.split_off(shape.states), next }
    })
}

fn random_shape(rng: &mut ChaCha8Rng) -> Shape {
    Shape { parameters: rng.random_range(0..6), states: rng.random_range(0..9), inputs: rng.random_range(0..4) }
}

fn bits(lanes: &[Vec<f64>]) -> Vec<u64> {
    lanes.iter().flatten().map(|value| if value.is_nan() { 0 } else { value.to_bits() }).collect()
}

/// One random case, which its seed repeats. Now and then it has more states than there are registers.
fn check_agreement(seed: u64) {
    let rng = &mut seeded(seed);
    let every_op: Vec<_> = Op::iter().collect();
    // A long chain of every operation ends in NaN, which would hide a difference.
    let ops = match seed % 3 {
        0 => every_op,
        1 => vec![Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Abs, Op::Min],
        _ => (0..5).map(|_| *every_op.choose(rng).unwrap()).chain([Op::Add, Op::Tanh]).collect(),
    };
    let (shape, size) = if rng.random_bool(0.02) {
        let mut count = |most| rng.random_range(0..most);
        (Shape { parameters: count(80), states: count(80), inputs: count(40) }, count(4000))
    } else {
        (random_shape(rng), *[0, 5, 40, 300].choose(rng).unwrap())
    };
    let mut recurrence = as_recurrence(&random_function(rng, shape, &ops, size, any_value), shape);
    if rng.random_bool(0.25) {
        recurrence = recurrence.with_tangents();
    }
    let (shape, lanes) = (recurrence.shape(), rng.random_range(1..70));
    let steps = if rng.random_bool(0.05) { rng.random_range(5..200) } else { rng.random_range(1..5) };
    let mut draw = |count| (0..count).map(|_| any_value(rng)).collect::<Vec<_>>();
    let values: Vec<_> = (0..lanes).map(|_| draw(shape.values())).collect();
    let inputs = draw(steps * shape.inputs);

    let expected = run(&recurrence, Backend::Interpreter, &values, &inputs, steps);
    for backend in Backend::available() {
        let together = run(&recurrence, backend, &values, &inputs, steps);
        assert!(bits(&together) == bits(&expected), "{backend}, seed {seed}");
        let alone = run(&recurrence, backend, &values[lanes - 1..], &inputs, steps);
        assert!(bits(&alone) == bits(&expected[lanes - 1..]), "{backend}, seed {seed}, alone");
    }
}

#[test]
fn back_ends_agree_to_the_bit_and_lanes_are_independent() {
    // The last are some that `fuzz` has found.
    (0..600).chain([13714, 39427, 40837, 89011, 91126]).for_each(check_agreement);
}

/// `FUZZ_SECONDS=600 FUZZ_SEED=1000 cargo test -p freerun-kernel --test suite fuzz -- --ignored --nocapture`
#[test]
#[ignore = "runs for as long as it is told to"]
fn fuzz() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().expect(name));
    let (first, end) = (setting("FUZZ_SEED", 0), Instant::now() + Duration::from_secs(setting("FUZZ_SECONDS", 60)));
    let seeds = (first..).take_while(|_| Instant::now() < end);
    let mut cases = 0;
    let failed: Vec<_> = seeds
        .inspect(|_| cases += 1)
        .filter(|&seed| catch_unwind(|| check_agreement(seed)).is_err())
        .take(20)
        .collect();
    println!("{cases} cases from seed {first} on {:?}", Backend::available().collect::<Vec<_>>());
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[test]
fn the_passes_keep_the_value() {
    // With constants for arguments the whole graph folds, through the C library and none of the passes.
    let ops = [Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Neg, Op::Abs, Op::Max, Op::Tanh, Op::Sin];
    let (mut compared, mut apart) = (0, 0);
    for seed in 0..300 {
        let rng = &mut seeded(seed);
        let shape = random_shape(rng);
        let function = random_function(rng, shape, &ops, 25, usual_value);
        let point: Vec<f64> = (0..shape.arity()).map(|_| rng.random_range(0.5..2.0)).collect();
        let graph = freerun_kernel::Graph::default();
        let folded = function.call(&graph, &point.iter().map(|&value| graph.number(value)).collect::<Vec<_>>());
        let (values, inputs) = point.split_at(shape.values());
        let found = run(&as_recurrence(&function, shape), Backend::fastest(), &[values.to_vec()], inputs, 1);
        for (found, expected) in found[0].iter().zip(&folded[shape.states..]) {
            let expected = expected.constant().unwrap();
            if expected.abs() < 1e3 {
                compared += 1;
                apart += usize::from((found - expected).abs() > 1e-9 || found.is_nan());
            }
        }
    }
    assert!(compared > 700 && apart == 0, "{apart} of {compared} differ");
}

#[test]
fn states_can_swap() {
    let swap = Recurrence::new(Shape { parameters: 0, states: 2, inputs: 0 }, |v| Step {
        next: vec![v.states[1], v.states[0]],
        outputs: vec![v.states[0]],
    });
    for backend in Backend::available() {
        assert_eq!(run(&swap, backend, &[vec![1.0, 2.0]], &[], 3), [[1.0, 2.0, 1.0, 2.0, 1.0]]);
    }
}

#[test]
fn a_power_whose_base_has_a_logarithm_of_minus_one_compiles() {
    let decay = Recurrence::new(Shape { parameters: 1, states: 0, inputs: 0 }, |v| Step {
        next: vec![],
        outputs: vec![v.graph.number((-1f64).exp()).with(Op::Pow, v.parameters[0])],
    });
    for backend in Backend::available() {
        assert!((run(&decay, backend, &[vec![2.0]], &[], 1)[0][0] - (-2f64).exp()).abs() < 1e-15, "{backend}");
    }
}

#[test]
fn the_sign_of_a_nan_reaches_no_derivative() {
    for backend in Backend::available() {
        let rows = [f64::NAN, -f64::NAN, -2.0, 2.0].map(|x| vec![x, 3.0]);
        let results = run(&applying(Op::Abs).with_tangents(), backend, &rows, &[], 1);
        assert_eq!(results.iter().map(|lane| lane[1]).collect::<Vec<_>>(), [3.0, 3.0, -3.0, 3.0], "{backend}");
    }
}

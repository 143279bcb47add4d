//! Random recurrences: every back end gives the same bits, whatever else is in the batch.

use freerun_kernel::{Backend, Expr, Function, Op, Recurrence, Shape, Step};
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use strum::IntoEnumIterator;

use crate::{SPECIAL_VALUES, run, seeded};

fn any_value(rng: &mut ChaCha8Rng) -> f64 {
    if rng.random_bool(0.03) { *SPECIAL_VALUES.choose(rng).unwrap() } else { rng.random_range(-2.0..2.0) }
}

/// Results for each state and three outputs. Far-reaching arguments force spills.
fn random_function(rng: &mut ChaCha8Rng, shape: Shape, ops: &[Op], size: usize) -> Function {
    Function::new(shape.arity(), |graph, arguments| {
        let mut pool: Vec<Expr> = arguments.to_vec();
        pool.extend((0..3).map(|_| graph.number(any_value(rng))));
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

#[test]
fn back_ends_agree_to_the_bit_and_lanes_are_independent() {
    let every_op: Vec<_> = Op::iter().collect();
    let arithmetic = [Op::Add, Op::Sub, Op::Mul, Op::Mul, Op::Abs, Op::Min];
    for seed in 0..400 {
        let rng = &mut seeded(seed);
        let (shape, size) = (random_shape(rng), *[0, 5, 40, 300].choose(rng).unwrap());
        let function = random_function(rng, shape, if seed % 2 == 0 { &every_op } else { &arithmetic }, size);
        let recurrence = as_recurrence(&function, shape);
        let (lanes, steps) = (rng.random_range(1..70), rng.random_range(1..5));
        let mut draw = |count| (0..count).map(|_| any_value(rng)).collect::<Vec<_>>();
        let values: Vec<_> = (0..lanes).map(|_| draw(shape.values())).collect();
        let inputs = draw(steps * shape.inputs);

        let expected = run(&recurrence, Backend::Interpreter, &values, &inputs, steps);
        for backend in Backend::available() {
            let together = run(&recurrence, backend, &values, &inputs, steps);
            assert_eq!(bits(&together), bits(&expected), "{backend}, seed {seed}");
            let alone = run(&recurrence, backend, &values[lanes - 1..], &inputs, steps);
            assert_eq!(bits(&alone), bits(&expected[lanes - 1..]), "{backend}, seed {seed}, alone");
        }
    }
}

#[test]
fn the_passes_keep_the_value() {
    // With constants for arguments the whole graph folds, through the C library and none of the passes.
    let ops = [Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Neg, Op::Abs, Op::Max, Op::Tanh, Op::Sin];
    let (mut compared, mut apart) = (0, 0);
    for seed in 0..300 {
        let rng = &mut seeded(seed);
        let shape = random_shape(rng);
        let function = random_function(rng, shape, &ops, 25);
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

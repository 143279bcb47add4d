//! One suite, run on every back end that this processor has.

mod derivatives;
mod functions;
mod random_graphs;

use freerun_kernel::{Backend, Kernel, Op, Recurrence, Shape, Step, Trace};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

const SPECIAL_VALUES: [f64; 19] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    2.0,
    -2.0,
    3.0,
    -3.0,
    1e-5,
    709.5,
    -800.0,
    5e-324,
    1e300,
    -1e300,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

fn seeded(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

/// A recurrence whose one output is `op` of its parameters.
fn applying(op: Op) -> Recurrence {
    let shape = Shape { parameters: op.arity(), states: 0, inputs: 0 };
    Recurrence::new(shape, |v| Step { next: vec![], outputs: vec![v.graph.apply(op, v.parameters)] })
}

/// Runs one lane for each row of `values`. Gives each lane's outputs at every step, then its last values.
fn run(recurrence: &Recurrence, backend: Backend, values: &[Vec<f64>], inputs: &[f64], steps: usize) -> Vec<Vec<f64>> {
    let kernel = Kernel::new(recurrence, backend);
    let (mut batch, mut trace) = (kernel.batch(values.len()), Trace::default());
    for (lane, row) in values.iter().enumerate() {
        row.iter().enumerate().for_each(|(index, &value)| batch.set(lane, index, value));
    }
    kernel.run(&mut batch, inputs, steps, &mut trace);
    let lane_results = |lane| {
        let places = (0..steps).flat_map(|step| (0..kernel.outputs()).map(move |output| (step, output)));
        let outputs = places.map(|(step, output)| trace.series(lane, output)(step));
        outputs.chain((0..kernel.shape().values()).map(|index| batch.get(lane, index))).collect()
    };
    (0..values.len()).map(lane_results).collect()
}

#[test]
fn an_unknown_back_end_is_refused_with_the_choices() {
    let message = Backend::named("gpu").unwrap_err().to_string();
    assert!(message.contains("\"gpu\"") && message.contains("interpreter"), "{message}");
    println!("back ends under test: {:?}", Backend::available().collect::<Vec<_>>());
}

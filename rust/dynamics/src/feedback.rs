//! Steps that are steered by measurements, which arrive as extra inputs at the start of each interval.

use freerun_kernel::{Expr, Op, Recurrence, Step, Variables};

use crate::equations::Equations;
use crate::scheme::step_length;

/// Inputs are counted within the model's own, as at the start of a step.
#[derive(Clone, Debug)]
pub enum Feedback {
    /// An extended Kalman filter, whose outputs are predictions from the measurements before each sample.
    ///
    /// The states are the model's own, then the lower triangle of their covariance, then the running mean
    /// square of each one's rate. The last parameter is the gain: the variance that a state picks up in a
    /// sample, as a multiple of the square of its change in that sample. So no state needs a scale.
    Filter {
        states: usize,
        /// From here on, each measured output has a value, and a one or zero for whether it is there.
        first_input: usize,
        /// The variance to assume for each measured output's noise.
        noise: Vec<f64>,
        /// The usual time between samples.
        interval: f64,
    },
    /// The states are set to the inputs after `first_input`, at each sample where that input is not zero.
    Restart { first_input: usize },
}

/// The share of the running mean square that each sample replaces. It averages over about fifty samples, which
/// keeps the process noise alive where a state stands still for a moment.
const FORGETTING: f64 = 0.02;

impl Feedback {
    pub(crate) fn steer(&self, step: &Recurrence, equations: &Equations) -> Recurrence {
        Recurrence::new(step.shape(), |v| match self {
            Self::Filter { states, first_input, noise, interval } => {
                let measured = &v.inputs[1 + first_input..];
                let mut filter = FilterState { values: v.states.to_vec(), count: *states };
                let outputs = step.call(v).outputs;
                for (output, &noise) in noise.iter().enumerate() {
                    filter.update(step, v, output, [measured[2 * output], measured[2 * output + 1]], noise);
                    filter.values = equations.limited(filter.values);
                }
                Step { next: filter.predict(step, v, *interval), outputs }
            }
            Self::Restart { first_input } => {
                let (is_due, given) = (v.inputs[1 + first_input], &v.inputs[2 + first_input..]);
                let states: Vec<_> =
                    v.states.iter().zip(given).map(|(&own, &given)| is_due.select(given, own)).collect();
                step.call(Variables { states: &states, ..v })
            }
        })
    }
}

/// The state estimate `x` in the first `count` values, then its covariance `P`, then the running mean squares.
struct FilterState<'g> {
    values: Vec<Expr<'g>>,
    count: usize,
}

impl<'g> FilterState<'g> {
    fn covariance(&self, a: usize, b: usize) -> usize {
        self.count + a.max(b) * (a.max(b) + 1) / 2 + a.min(b)
    }

    fn pairs(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        (0..self.count).flat_map(|a| (0..=a).map(move |b| (a, b)))
    }

    /// The covariance times a sparse vector.
    fn covariance_times(&self, vector: &[Option<Expr<'g>>]) -> Vec<Expr<'g>> {
        let column = |a: usize| (0..self.count).map(|b| self.values[self.covariance(a, b)]).collect::<Vec<_>>();
        (0..self.count).map(|a| dot(vector, &column(a))).collect()
    }

    /// The measurement update for one output `y`, with Jacobian `H` and noise variance `R`:
    /// `S = H P H' + R`, `K = P H' / S`, `x += K (y - h(x))`, `P -= K H P`.
    fn update(
        &mut self,
        step: &Recurrence,
        v: Variables<'_, 'g>,
        output: usize,
        [value, is_there]: [Expr<'g>; 2],
        noise: f64,
    ) {
        let here = Variables { states: &self.values, ..v };
        let jacobian = step.state_jacobian(here, self.count).swap_remove(self.values.len() + output);
        let innovation = value - step.call(here).outputs[output];
        let cross_covariance = self.covariance_times(&jacobian);
        // `1 / S`, or zero for a missing measurement.
        let precision = is_there / (dot(&jacobian, &cross_covariance).with(Op::Max, 0.0) + noise);
        for (state, &covariance) in self.values.iter_mut().zip(&cross_covariance) {
            let gain = covariance * precision;
            *state = *state + gain * innovation;
        }
        for (a, b) in self.pairs() {
            let place = self.covariance(a, b);
            self.values[place] = self.values[place] - cross_covariance[a] * precision * cross_covariance[b];
        }
    }

    /// The time update, with the step's Jacobian `F` and a diagonal process noise `Q`: `x = f(x)`, `P = F P F' + Q`.
    fn predict(&self, step: &Recurrence, v: Variables<'_, 'g>, interval: f64) -> Vec<Expr<'g>> {
        let here = Variables { states: &self.values, ..v };
        let mut next = step.call(here).next;
        let jacobian = step.state_jacobian(here, self.count);
        let products: Vec<_> = jacobian[..self.count].iter().map(|row| self.covariance_times(row)).collect();
        for (a, b) in self.pairs() {
            next[self.covariance(a, b)] = dot(&jacobian[a], &products[b]);
        }
        let (gain, samples) = (v.parameters[v.parameters.len() - 1], step_length(v.inputs) / interval);
        let per_sample = samples.with(Op::Equal, 0.0).select(0.0, 1.0 / samples);
        for state in 0..self.count {
            let (variance, mean_square) = (self.covariance(state, state), self.values.len() - self.count + state);
            let change = (next[state] - self.values[state]) * per_sample;
            next[variance] = next[variance] + gain * samples * (change * change + self.values[mean_square]);
            let share = (FORGETTING * samples).with(Op::Min, 1.0);
            next[mean_square] = self.values[mean_square] + share * (change * change - self.values[mean_square]);
        }
        next
    }
}

fn dot<'g>(sparse: &[Option<Expr<'g>>], dense: &[Expr<'g>]) -> Expr<'g> {
    let products = sparse.iter().zip(dense).filter_map(|(a, &b)| a.map(|a| a * b));
    products.fold(dense[0].graph.number(0.0), |sum, product| sum + product)
}

//! Explicit Runge-Kutta steps. Another method costs only a table.

use freerun_kernel::Expr;

use crate::equations::Equations;

/// A Butcher tableau.
#[derive(Debug, PartialEq)]
pub struct Tableau {
    pub name: &'static str,
    pub order: u32,
    /// When each stage falls, as a share of the step.
    pub times: &'static [f64],
    /// A row for each stage after the first, and last the weights of the step itself.
    rows: &'static [&'static [f64]],
}

pub const RK4: Tableau = Tableau {
    name: "rk4",
    order: 4,
    times: &[0.0, 0.5, 0.5, 1.0],
    rows: &[&[0.5], &[0.0, 0.5], &[0.0, 0.0, 1.0], &[1.0 / 6.0, 1.0 / 3.0, 1.0 / 3.0, 1.0 / 6.0]],
};

pub const TABLEAUS: [Tableau; 5] = [
    Tableau { name: "euler", order: 1, times: &[0.0], rows: &[&[1.0]] },
    Tableau { name: "heun", order: 2, times: &[0.0, 1.0], rows: &[&[1.0], &[0.5, 0.5]] },
    // Bogacki and Shampine's third-order formula.
    Tableau {
        name: "rk3",
        order: 3,
        times: &[0.0, 0.5, 0.75],
        rows: &[&[0.5], &[0.0, 0.75], &[2.0 / 9.0, 1.0 / 3.0, 4.0 / 9.0]],
    },
    RK4,
    // Dormand and Prince's fifth-order formula.
    Tableau {
        name: "rk5",
        order: 5,
        times: &[0.0, 0.2, 0.3, 0.8, 8.0 / 9.0, 1.0],
        rows: &[
            &[0.2],
            &[3.0 / 40.0, 9.0 / 40.0],
            &[44.0 / 45.0, -56.0 / 15.0, 32.0 / 9.0],
            &[19372.0 / 6561.0, -25360.0 / 2187.0, 64448.0 / 6561.0, -212.0 / 729.0],
            &[9017.0 / 3168.0, -355.0 / 33.0, 46732.0 / 5247.0, 49.0 / 176.0, -5103.0 / 18656.0],
            &[35.0 / 384.0, 0.0, 500.0 / 1113.0, 125.0 / 192.0, -2187.0 / 6784.0, 11.0 / 84.0],
        ],
    },
];

impl Tableau {
    /// The states a step of `length` later. `slope` gives their derivatives at a time within the step.
    pub(crate) fn step<'g>(
        &self,
        equations: &Equations,
        states: &[Expr<'g>],
        length: Expr<'g>,
        slope: impl Fn(f64, &[Expr<'g>]) -> Vec<Expr<'g>>,
    ) -> Vec<Expr<'g>> {
        // A stage's slope goes into every later sum at once, so that it need not wait in a register.
        let mut sums = vec![states.to_vec(); self.rows.len()];
        let mut current = states.to_vec();
        for (stage, &time) in self.times.iter().enumerate() {
            for (state, slope) in slope(time, &current).into_iter().enumerate() {
                for (sum, row) in sums.iter_mut().zip(self.rows).skip(stage).filter(|(_, row)| row[stage] != 0.0) {
                    sum[state] = sum[state] + length * row[stage] * slope;
                }
            }
            current = equations.limited(sums[stage].clone());
        }
        current
    }
}

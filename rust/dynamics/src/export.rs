//! What a model's exports are made from: the graphs that the kernels run, and the equations' Jacobian.

use freerun_kernel::{Expr, Function, Graph};

use crate::equations::Equations;
use crate::rosenbrock::fastest_decay;
use crate::scheme::Scheme;
use crate::stiffness::STABILITY_LIMIT;

impl Equations {
    /// One step, and the shares of it at which it reads the inputs.
    ///
    /// It takes the parameters, the states, the step's length and the inputs at each of those times. It gives the
    /// next states, and then the outputs at its start.
    pub fn stepped(&self, scheme: Scheme) -> (Function, Vec<f64>) {
        (scheme.step(self).into_function(), scheme.input_times())
    }

    /// One over the longest step that RK4 can take, from the equations' own arguments.
    pub fn stiffness(&self) -> Function {
        Function::new(self.shape.arity(), |_, arguments| vec![fastest_decay(self, arguments) / STABILITY_LIMIT])
    }

    /// The updates and then the outputs at a point, which has a value for each of the equations' arguments.
    pub fn values_at(&self, point: &[f64]) -> Vec<f64> {
        let graph = Graph::default();
        let arguments: Vec<_> = point.iter().map(|&value| graph.number(value)).collect();
        [&self.update, &self.observe].iter().flat_map(|f| f.call(&graph, &arguments)).map(folded).collect()
    }

    /// A row for each of those, with its derivative by each state and input.
    pub fn jacobian_at(&self, point: &[f64]) -> Vec<Vec<f64>> {
        let graph = Graph::default();
        let arguments: Vec<_> = point.iter().map(|&value| graph.number(value)).collect();
        let rows = [&self.update, &self.observe]
            .map(|function| function.jacobian(&graph, &arguments, self.shape.parameters..self.shape.arity()));
        rows.iter().flatten().map(|row| row.iter().map(|entry| entry.map_or(0.0, folded)).collect()).collect()
    }
}

fn folded(value: Expr) -> f64 {
    value.constant().expect("a graph of numbers folds to a number")
}

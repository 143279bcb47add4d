//! The population optimisers, on a model's cost or on a Python function.

use std::cell::Cell;
use std::time::{Duration, Instant};

use freerun_dynamics::Differentiation;
use freerun_search::{self as search, Bounds, Objective, Stopped, Stopping};
use numpy::{AllowTypeChange, PyArray1, PyArrayLike1, PyArrayMethods, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::problem::{Problem, flatten};
use crate::refuse;

#[pyclass(frozen, get_all, module = "freerun._core")]
pub struct Run {
    best_point: Py<PyArray1<f64>>,
    best_cost: f64,
    history: Py<PyArray1<f64>>,
    population: Py<PyArray1<f64>>,
    population_costs: Py<PyArray1<f64>>,
    evaluations: usize,
    failures: usize,
    status: String,
}

/// A Python function from an array of points to their costs. What it raises is kept, to be raised again.
struct Function<'a, 'py> {
    function: &'a Bound<'py, PyAny>,
    dimensions: usize,
    error: Cell<Option<PyErr>>,
}

impl Objective for Function<'_, '_> {
    fn costs(&self, points: &[f64], _: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        let call = || {
            let (py, count) = (self.function.py(), points.len() / self.dimensions);
            py.check_signals()?;
            let costs = self.function.call1((PyArray1::from_slice(py, points).reshape([count, self.dimensions])?,))?;
            let costs = costs.extract::<PyArrayLike1<f64, AllowTypeChange>>()?.as_array().to_vec();
            if costs.len() == count {
                Ok(costs)
            } else {
                Err(refuse(format!("{} costs for {count} points", costs.len())))
            }
        };
        call().map_err(|error| {
            self.error.set(Some(error));
            Stopped
        })
    }
}

#[pyclass(module = "freerun._core")]
pub struct Search(search::Search);

impl Search {
    fn advance_until(&mut self, objective: &dyn Objective, deadline: Instant) -> Result<bool, Stopped> {
        while self.0.advance(objective)? {
            if Instant::now() >= deadline {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[pymethods]
impl Search {
    #[new]
    fn new(
        method: &str,
        population: usize,
        bounds: (Vec<f64>, Vec<f64>),
        stopping: &str,
        guesses: PyReadonlyArray2<f64>,
        seed: u64,
        runs: usize,
    ) -> PyResult<Self> {
        let (method, bounds) =
            (serde_json::from_str(method).map_err(refuse)?, Bounds { lower: bounds.0, upper: bounds.1 });
        let stopping: Stopping = serde_json::from_str(stopping).map_err(refuse)?;
        Ok(Self(search::Search::new(method, population, bounds, stopping, &flatten(&guesses), seed, runs)))
    }

    #[staticmethod]
    fn from_bytes(stored: &[u8]) -> PyResult<Self> {
        postcard::from_bytes(stored).map(Self).map_err(refuse)
    }

    fn to_bytes(&self) -> PyResult<Vec<u8>> {
        postcard::to_stdvec(&self.0).map_err(refuse)
    }

    fn split(&mut self) -> Vec<Self> {
        self.0.split().into_iter().map(Self).collect()
    }

    fn advance(&mut self, py: Python<'_>, objective: &Bound<'_, PyAny>, seconds: f64) -> PyResult<bool> {
        let deadline = Instant::now() + Duration::from_secs_f64(seconds);
        if let Ok(problem) = objective.cast::<Problem>() {
            let advance = |evaluator: &freerun_dynamics::Evaluator| self.advance_until(evaluator, deadline);
            return problem.get().work(py, usize::MAX, Differentiation::Tangents, advance);
        }
        let dimensions = self.0.runs()[0].best_point.len();
        let function = Function { function: objective, dimensions, error: Cell::new(None) };
        self.advance_until(&function, deadline)
            .map_err(|stopped| function.error.take().unwrap_or_else(|| refuse(stopped)))
    }

    #[getter]
    fn progress(&self) -> (f64, f64) {
        (self.0.progress(), self.0.runs().iter().map(|run| run.best_cost).fold(f64::INFINITY, f64::min))
    }

    fn runs(&self, py: Python<'_>) -> Vec<Run> {
        let array = |values: &[f64]| PyArray1::from_slice(py, values).unbind();
        let describe = |run: &search::Run| Run {
            best_point: array(&run.best_point),
            best_cost: run.best_cost,
            history: array(run.history.as_flattened()),
            population: array(run.population().map_or(&[], |population| &population.points)),
            population_costs: array(run.population().map_or(&[], |population| &population.costs)),
            evaluations: run.evaluations,
            failures: run.failures,
            status: format!("{:?}", run.status).to_lowercase(),
        };
        self.0.runs().iter().map(describe).collect()
    }
}

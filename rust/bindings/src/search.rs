//! The population optimisers.

use std::time::{Duration, Instant};

use freerun_dynamics::Slopes;
use freerun_search::methods::{Jade, Method};
use freerun_search::{self as search, Bounds, Status, Stopping};
use numpy::PyReadonlyArray2;
use pyo3::prelude::*;

use crate::problem::{Problem, flatten};

#[pyclass(frozen, get_all, module = "freerun._core")]
pub struct Run {
    best_point: Vec<f64>,
    best_cost: f64,
    generations: usize,
    evaluations: usize,
    failures: usize,
    converged: bool,
}

#[pyclass(module = "freerun._core")]
pub struct Search(search::Search);

#[pymethods]
impl Search {
    #[new]
    fn new(
        method: Bound<'_, PyAny>,
        population: usize,
        generations: usize,
        tolerance: Option<f64>,
        guesses: PyReadonlyArray2<f64>,
        seed: u64,
    ) -> PyResult<Self> {
        let method = Method::Jade(Jade {
            population,
            greediness: method.getattr("greediness")?.extract()?,
            adaptation: method.getattr("adaptation")?.extract()?,
            archive: method.getattr("archive")?.extract()?,
        });
        let bounds = Bounds::cube(guesses.as_array().ncols(), 0.0, 1.0);
        Ok(Self(search::Search::new(
            method,
            bounds,
            Stopping { generations, tolerance },
            &flatten(&guesses),
            seed,
        )))
    }

    fn advance(&mut self, py: Python<'_>, problem: &Problem, seconds: f64) -> PyResult<bool> {
        let deadline = Instant::now() + Duration::from_secs_f64(seconds);
        problem.work(py, usize::MAX, Slopes::Tangents, |evaluator| {
            while self.0.advance(evaluator)? {
                if Instant::now() >= deadline {
                    return Ok(true);
                }
            }
            Ok(false)
        })
    }

    #[getter]
    fn run(&self) -> Run {
        let run = self.0.run();
        Run {
            best_point: run.best_point.clone(),
            best_cost: run.best_cost,
            generations: run.history.len().saturating_sub(1),
            evaluations: run.evaluations,
            failures: run.failures,
            converged: run.status == Status::Converged,
        }
    }
}

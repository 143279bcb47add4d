//! Costs, Jacobians and Levenberg-Marquardt descents for many candidates on many records.

use freerun_dynamics::{self as dynamics, Axis, Differentiation, Evaluator, Part, Schedule, Source};
use freerun_search::{Bounds, Objective, Stopped, begin_descents, continue_descents};
use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::system::{Course, IndexOrValue, System};
use crate::{refuse, workers};

pub type Vector<'py> = Bound<'py, PyArray1<f64>>;

type Rows<'py> = (Vec<usize>, Vector<'py>);

/// The rows, end to end.
pub fn flatten(points: &PyReadonlyArray2<f64>) -> Vec<f64> {
    points.as_array().iter().copied().collect()
}

/// The two ends, and whether the scale between them is logarithmic.
type Range = (f64, f64, bool);

fn axis((low, high, is_log): Range) -> Axis {
    if is_log { Axis::Log(low, high) } else { Axis::Linear(low, high) }
}

#[pyfunction]
pub fn values_at<'py>(py: Python<'py>, ranges: Vec<Range>, points: PyReadonlyArray2<f64>) -> Vector<'py> {
    let axes = ranges.into_iter().map(axis).cycle();
    PyArray1::from_iter(py, axes.zip(flatten(&points)).map(|(axis, coordinate)| axis.value(coordinate)))
}

#[pyfunction]
pub fn point_at(ranges: Vec<Range>, values: Vec<f64>) -> Vec<f64> {
    ranges.into_iter().zip(values).map(|(range, value)| axis(range).coordinate(value)).collect()
}

fn differentiation((kind, width): (String, f64)) -> PyResult<Differentiation> {
    match kind.as_str() {
        "tangents" => Ok(Differentiation::Tangents),
        "forward" => Ok(Differentiation::Forward(width)),
        "central" => Ok(Differentiation::Central(width)),
        _ => Err(refuse(format!("no kind of derivative is called {kind:?}"))),
    }
}

#[pyclass(frozen, module = "freerun._core")]
pub struct Problem {
    problem: dynamics::Problem,
    threads: Option<usize>,
}

impl Problem {
    /// Does `work`, which is about `runs` free runs.
    pub fn work<T: Send>(
        &self,
        py: Python<'_>,
        runs: usize,
        differentiation: Differentiation,
        work: impl FnOnce(&Evaluator) -> Result<T, Stopped> + Send,
    ) -> PyResult<T> {
        let problem = &self.problem;
        let size = problem.operations().saturating_mul(runs);
        workers::run(py, self.threads, size, |cancel| work(&Evaluator { problem, differentiation, cancel }))
    }
}

#[pymethods]
impl Problem {
    #[new]
    fn new(
        system: &System,
        parts: Vec<(Course<'_>, Vec<IndexOrValue>)>,
        axes: Vec<Option<Range>>,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let source = |source| match source {
            IndexOrValue::Index(axis) => Source::Free(axis),
            IndexOrValue::Value(value) => Source::Fixed(value),
        };
        let part = |(course, sources): (Course, Vec<_>)| {
            let schedule = Schedule::new(course.record()?.into_owned(), system.0.scheme, course.stepping());
            Ok(Part { schedule, sources: sources.into_iter().map(source).collect() })
        };
        let parts = parts.into_iter().map(part).collect::<PyResult<_>>()?;
        Ok(Self {
            problem: dynamics::Problem::new(
                system.0.clone(),
                parts,
                axes.into_iter().map(|range| range.map_or(Axis::Direct, axis)).collect(),
            ),
            threads,
        })
    }

    #[getter]
    fn dimensions(&self) -> usize {
        self.problem.dimensions()
    }

    fn costs<'py>(&self, py: Python<'py>, points: PyReadonlyArray2<f64>) -> PyResult<Vector<'py>> {
        let points = flatten(&points);
        let runs = points.len() / self.dimensions();
        Ok(PyArray1::from_vec(
            py,
            self.work(py, runs, Differentiation::Tangents, |evaluator| evaluator.costs(&points, None))?,
        ))
    }

    fn jacobian<'py>(
        &self,
        py: Python<'py>,
        point: Vec<f64>,
        differentiation: (String, f64),
        samples: usize,
    ) -> PyResult<(Vector<'py>, Vec<Rows<'py>>)> {
        let runs = 3 * self.dimensions();
        let (curvature, parts) = self
            .work(py, runs, self::differentiation(differentiation)?, |evaluator| evaluator.jacobian(&point, samples))?;
        let parts = parts.into_iter().map(|(axes, rows)| (axes, PyArray1::from_vec(py, rows)));
        Ok((PyArray1::from_vec(py, curvature), parts.collect()))
    }

    #[pyo3(signature = (starts, differentiation, iterations, tolerance, seconds = None, on_stop = None))]
    fn descend<'py>(
        this: &Bound<'py, Self>,
        starts: PyReadonlyArray2<f64>,
        differentiation: (String, f64),
        iterations: usize,
        tolerance: f64,
        seconds: Option<f64>,
        on_stop: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Vector<'py>, Vector<'py>, usize)> {
        let (py, problem) = (this.py(), this.get());
        let (starts, bounds) = (flatten(&starts), Bounds::cube(problem.dimensions(), 0.0, 1.0));
        let deadline = seconds.and_then(workers::deadline_in);
        let mut ends = Vec::new();
        let outcome =
            problem.work(py, starts.len() * iterations.max(1), self::differentiation(differentiation)?, |evaluator| {
                ends = begin_descents(evaluator, &bounds, &starts)?;
                let timed = Evaluator { cancel: &evaluator.cancel.until(deadline), ..*evaluator };
                // Only this call's own deadline ends it without an error.
                continue_descents(&timed, &bounds, &mut ends, iterations, tolerance)
                    .or_else(|_| evaluator.cancel.check())
            });
        let reached = (
            PyArray1::from_vec(py, ends.iter().flat_map(|end| end.point.clone()).collect()),
            PyArray1::from_vec(py, ends.iter().map(|end| end.cost).collect()),
            ends.iter().map(|end| end.evaluations).sum(),
        );
        if let Some(on_stop) = on_stop.filter(|_| outcome.is_err() && !ends.is_empty()) {
            on_stop.call1(reached.clone())?;
        }
        outcome.map(|()| reached)
    }
}

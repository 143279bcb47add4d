//! The kernels of polynomial NARX models.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use freerun_dynamics::Cancel;
use freerun_dynamics::narx::{self, Lag, Term};
use freerun_kernel::Backend;
use freerun_search::Stopped;
use numpy::{PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;

use crate::problem::Vector;
use crate::system::Equations;
use crate::{refuse, workers};

type Matrix<'py> = Bound<'py, PyArray2<f64>>;
/// The fields of a `narx::Fit`.
type Fit = (Vec<usize>, Vec<f64>, Vec<f64>);

/// A sample of a run waits on the one before, so it takes as long as many plain operations.
const WORK_IN_STEP: usize = 30;
/// Compiling a model takes about as long as this many operations.
const WORK_IN_COMPILING: usize = 1_000_000;

/// As `workers::run`, but raises `TimeoutError` if the work is still going after `seconds`, which may be infinite.
fn run_within<T: Send>(
    py: Python<'_>,
    threads: Option<usize>,
    size: usize,
    seconds: f64,
    work: impl FnOnce(&Cancel) -> Result<T, Stopped> + Send,
) -> PyResult<T> {
    let Ok(limit) = Duration::try_from_secs_f64(seconds) else { return workers::run(py, threads, size, work) };
    let timed = |cancel: &Cancel| {
        std::thread::scope(|scope| {
            // Dropping the sender wakes the timer.
            let (_sender, receiver) = channel::<()>();
            scope.spawn(move || {
                if receiver.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                    cancel.request();
                }
            });
            Ok(work(cancel))
        })
    };
    workers::run(py, threads, size, timed)?.map_err(|Stopped| PyTimeoutError::new_err("The time limit has passed."))
}

fn fit((terms, coefficients, starts): Fit) -> narx::Fit {
    narx::Fit { terms, coefficients, starts }
}

#[pyclass(frozen, module = "freerun._core")]
pub struct Library(Arc<narx::Library>);

#[pymethods]
impl Library {
    #[new]
    fn new(
        shape: (usize, usize),
        lags: Vec<(usize, usize)>,
        functions: Option<&Equations>,
        terms: Vec<(usize, Vec<usize>)>,
    ) -> Self {
        Self(Arc::new(narx::Library {
            outputs: shape.0,
            inputs: shape.1,
            lags: lags.into_iter().map(|(signal, lag)| Lag { signal, lag }).collect(),
            functions: functions.map(|equations| equations.0.observe.clone()),
            terms: terms.into_iter().map(|(output, factors)| Term { output, factors }).collect(),
        }))
    }
}

#[pyclass(frozen, module = "freerun._core")]
pub struct Polynomial {
    step: narx::Step,
    coefficients: Vec<f64>,
}

#[pymethods]
impl Polynomial {
    #[new]
    fn new(library: &Library, terms: Vec<usize>, coefficients: Vec<f64>, backend: &str) -> PyResult<Self> {
        let step = narx::Step::new(library.0.clone(), &terms, Backend::named(backend).map_err(refuse)?);
        Ok(Self { step, coefficients })
    }

    fn simulate<'py>(&self, py: Python<'py>, rows: PyReadonlyArray2<f64>) -> PyResult<Vector<'py>> {
        let rows = rows.as_slice()?;
        let size = rows.len() * (WORK_IN_STEP + self.coefficients.len());
        let outputs = workers::run(py, Some(1), size, |cancel| self.step.simulate(&self.coefficients, rows, cancel))?;
        Ok(PyArray1::from_vec(py, outputs))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        rows: PyReadonlyArray2<f64>,
        open_loop: PyReadonlyArray2<f64>,
        horizon: usize,
    ) -> PyResult<Vector<'py>> {
        let (rows, open_loop) = (rows.as_slice()?, open_loop.as_slice()?);
        let size = (rows.len() * (WORK_IN_STEP + self.coefficients.len())).saturating_mul(horizon);
        let work = |cancel: &_| self.step.predict(&self.coefficients, rows, open_loop, horizon, cancel);
        Ok(PyArray1::from_vec(py, workers::run(py, Some(1), size, work)?))
    }
}

#[pyclass(frozen, module = "freerun._core")]
pub struct Regression {
    regression: Arc<narx::Regression>,
    threads: Option<usize>,
}

impl Regression {
    /// About how many operations the inner products of `columns` with a model's own take.
    fn size(&self, fit: &narx::Fit, columns: usize) -> usize {
        self.regression.samples() * (WORK_IN_STEP + fit.terms.len()) * (columns + 4)
    }
}

#[pymethods]
impl Regression {
    #[new]
    fn new(
        library: &Library,
        rows: PyReadonlyArray2<f64>,
        errors: Vec<PyReadonlyArray1<f64>>,
        lengths: Vec<usize>,
        finds_starts: bool,
        backend: &str,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let (errors, backend) =
            (errors.iter().map(|e| e.as_array().to_vec()), Backend::named(backend).map_err(refuse)?);
        let regression = narx::Regression::new(
            library.0.clone(),
            rows.as_slice()?.to_vec(),
            errors.collect(),
            &lengths,
            finds_starts,
            backend,
        );
        Ok(Self { regression: Arc::new(regression), threads })
    }

    #[pyo3(signature = (guesses, iterations, tolerance, seconds = f64::INFINITY))]
    fn refine(
        &self,
        py: Python<'_>,
        guesses: Vec<Vec<Fit>>,
        iterations: usize,
        tolerance: f64,
        seconds: f64,
    ) -> PyResult<Vec<(Fit, f64)>> {
        let deadline = Duration::try_from_secs_f64(seconds).ok().and_then(|limit| Instant::now().checked_add(limit));
        let guesses: Vec<Vec<_>> = guesses.into_iter().map(|each| each.into_iter().map(fit).collect()).collect();
        let size = guesses
            .iter()
            .map(|each| WORK_IN_COMPILING + self.size(&each[0], each[0].terms.len()) * iterations.max(1))
            .sum();
        let work = |cancel: &_| self.regression.refine(&guesses, iterations, tolerance, deadline, cancel);
        let ends = workers::run(py, self.threads, size, work)?;
        Ok(ends.into_iter().map(|(end, cost)| ((end.terms, end.coefficients, end.starts), cost)).collect())
    }

    fn outputs<'py>(&self, py: Python<'py>, model: Fit) -> PyResult<Vector<'py>> {
        let model = fit(model);
        let work = |cancel: &_| self.regression.with_run(&model, cancel, |run| Ok(run.outputs().concat()));
        Ok(PyArray1::from_vec(py, workers::run(py, Some(1), self.size(&model, 0), work)?))
    }

    fn products<'py>(
        &self,
        py: Python<'py>,
        model: Fit,
        extra: Vec<usize>,
        cuts: Vec<usize>,
    ) -> PyResult<Vec<Matrix<'py>>> {
        let model = fit(model);
        let work = |cancel: &_| self.regression.with_run(&model, cancel, |run| run.products(&extra, &cuts));
        let sums = workers::run(py, Some(1), self.size(&model, model.terms.len() + extra.len()), work)?;
        Ok(sums.into_iter().map(|sum| PyArray2::from_owned_array(py, sum)).collect())
    }

    fn rows<'py>(&self, py: Python<'py>, model: Fit, samples: usize) -> PyResult<Vec<Vector<'py>>> {
        let model = fit(model);
        let work = |cancel: &_| self.regression.with_run(&model, cancel, |run| run.rows(samples));
        let records = workers::run(py, Some(1), self.size(&model, model.terms.len()), work)?;
        Ok(records.into_iter().map(|rows| PyArray1::from_vec(py, rows)).collect())
    }

    fn survey<'py>(
        &self,
        py: Python<'py>,
        model: Fit,
        candidates: Vec<usize>,
        most_rows: usize,
        seconds: f64,
    ) -> PyResult<(Matrix<'py>, Matrix<'py>, Vector<'py>)> {
        let model = fit(model);
        let work = |cancel: &_| self.regression.with_run(&model, cancel, |run| run.survey(&candidates, most_rows));
        let narx::Survey { own, cross, squares } =
            run_within(py, self.threads, self.size(&model, candidates.len()), seconds, work)?;
        Ok((
            PyArray2::from_owned_array(py, own),
            PyArray2::from_owned_array(py, cross),
            PyArray1::from_vec(py, squares),
        ))
    }
}

#[pyclass(module = "freerun._core")]
pub struct Forward {
    forward: narx::Forward,
    threads: Option<usize>,
}

#[pymethods]
impl Forward {
    #[new]
    fn new(regression: &Regression, output: usize, candidates: Vec<usize>) -> Self {
        let forward = narx::Forward::new(regression.regression.clone(), output, &candidates);
        Self { forward, threads: regression.threads }
    }

    #[getter]
    fn cost(&self) -> f64 {
        self.forward.cost()
    }

    #[getter]
    fn residual<'py>(&self, py: Python<'py>) -> Vector<'py> {
        PyArray1::from_slice(py, self.forward.residual())
    }

    fn coefficients(&self, count: usize) -> Vec<f64> {
        self.forward.coefficients(count)
    }

    fn add(&mut self, term: usize) {
        self.forward.add(term);
    }

    fn add_best(&mut self, py: Python<'_>, seconds: f64) -> PyResult<Option<usize>> {
        // The first step takes a few passes over the candidates.
        run_within(py, self.threads, 4 * self.forward.work(), seconds, |cancel| self.forward.add_best(cancel))
    }
}

#[pyclass(frozen, module = "freerun._core")]
pub struct Paths {
    paths: narx::Paths,
    threads: Option<usize>,
}

#[pymethods]
impl Paths {
    #[new]
    fn new(py: Python<'_>, regression: &Regression, output: usize, terms: Vec<usize>, seconds: f64) -> PyResult<Self> {
        let Regression { regression, threads } = regression;
        let size = regression.samples() * terms.len().pow(2);
        let paths =
            run_within(py, Some(1), size, seconds, |cancel| narx::Paths::new(regression, output, &terms, cancel))?;
        Ok(Self { paths, threads: *threads })
    }

    fn prefixes(
        &self,
        py: Python<'_>,
        paths: Vec<Vec<usize>>,
        cutoff: f64,
        longer: usize,
        seconds: f64,
    ) -> PyResult<Vec<Vec<Vec<f64>>>> {
        let size = paths.len() * self.paths.terms().pow(3);
        run_within(py, self.threads, size, seconds, |cancel| self.paths.prefixes(&paths, cutoff, longer, cancel))
    }
}

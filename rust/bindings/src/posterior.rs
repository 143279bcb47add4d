//! The sampler, on a problem's likelihood.

use freerun_dynamics::{Differentiation, Likelihood, Noise};
use freerun_search::{Gaussian, Mixture, Objective, Prior, Sampler, Stopped};
use numpy::{PyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::problem::{Problem, Vector, flatten};
use crate::refuse;

/// The points, their log posteriors, the log evidence, the overlap, the stages, the evaluations and the acceptance.
type Sample<'py> = (Vector<'py>, Vec<f64>, f64, f64, usize, usize, f64);

#[pyclass(frozen, module = "freerun._core")]
pub struct Inference {
    problem: Py<Problem>,
    noises: Vec<Noise>,
    lags: usize,
}

impl Inference {
    fn work<T: Send>(
        &self,
        py: Python<'_>,
        runs: usize,
        work: impl FnOnce(&Likelihood) -> Result<T, Stopped> + Send,
    ) -> PyResult<T> {
        let (noises, lags) = (&self.noises, self.lags);
        self.problem
            .get()
            .work(py, runs, Differentiation::Tangents, |evaluator| work(&Likelihood { evaluator, noises, lags }))
    }
}

#[pymethods]
impl Inference {
    #[new]
    fn new(problem: Py<Problem>, noises: Vec<(f64, f64, f64, Option<f64>)>, lags: usize) -> Self {
        let noise = |(samples, ridge, floor, known_variance)| Noise { samples, ridge, floor, known_variance };
        Self { problem, noises: noises.into_iter().map(noise).collect(), lags }
    }

    fn costs<'py>(&self, py: Python<'py>, points: PyReadonlyArray2<f64>) -> PyResult<Vector<'py>> {
        let (runs, points) = (points.as_array().nrows(), flatten(&points));
        Ok(PyArray1::from_vec(py, self.work(py, runs, |likelihood| likelihood.costs(&points, None))?))
    }

    fn noise_fits<'py>(&self, py: Python<'py>, points: PyReadonlyArray2<f64>) -> PyResult<Vector<'py>> {
        let (runs, points) = (points.as_array().nrows(), flatten(&points));
        Ok(PyArray1::from_vec(py, self.work(py, runs, |likelihood| likelihood.noise_fits(&points))?))
    }

    fn sample<'py>(
        &self,
        py: Python<'py>,
        prior: (Vec<Option<(f64, f64)>>, f64),
        start: Vec<(f64, Vec<f64>, Vec<f64>)>,
        particles: usize,
        runs: usize,
        seed: u64,
    ) -> PyResult<Vec<Sample<'py>>> {
        let part = |(weight, mean, covariance): (f64, _, Vec<f64>)| Some((weight, Gaussian::new(mean, &covariance)?));
        let parts: Vec<_> = (start.into_iter().map(part).collect::<Option<_>>())
            .ok_or_else(|| refuse("the sampler's start has no positive covariance"))?;
        let (start, prior) =
            ((!parts.is_empty()).then(|| Mixture::new(parts)), Prior { axes: prior.0, log_peak: prior.1 });
        // The sampler's own work is never small, however short the record.
        let samples =
            self.work(py, usize::MAX, |objective| Sampler { objective, prior, start }.sample(particles, runs, seed))?;
        let tuple = |s: freerun_search::Sample| {
            let points = PyArray1::from_vec(py, s.points);
            (points, s.log_posteriors, s.log_evidence, s.overlap, s.stages, s.evaluations, s.acceptance)
        };
        Ok(samples.into_iter().map(tuple).collect())
    }
}

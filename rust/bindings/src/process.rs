//! Free runs of Gaussian processes.

use freerun_dynamics::narx::Lag;
use freerun_dynamics::{self as dynamics, Expansion};
use freerun_kernel::Backend;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::problem::{Vector, flatten};
use crate::{refuse, workers};

/// A profile, its length scales, the points and their weights.
pub type Table<'py> = (String, Vec<f64>, PyReadonlyArray2<'py, f64>, PyReadonlyArray1<'py, f64>);

/// The same, after the output that it is added to.
type Part<'py> = (usize, String, Vec<f64>, PyReadonlyArray2<'py, f64>, PyReadonlyArray1<'py, f64>);

pub fn expansion((profile, lengths, points, weights): Table<'_>, backend: Backend) -> PyResult<Expansion> {
    Ok(Expansion::new(profile.parse().map_err(refuse)?, lengths, &flatten(&points), weights.as_slice()?, backend))
}

#[pyclass(frozen, module = "freerun._core")]
pub struct Process(dynamics::Process);

#[pymethods]
impl Process {
    #[new]
    fn new(
        lags: Vec<(usize, usize)>,
        linear: Vec<Vec<f64>>,
        parts: Vec<Part<'_>>,
        row_size: usize,
        backend: &str,
    ) -> PyResult<Self> {
        let backend = Backend::named(backend).map_err(refuse)?;
        let part = |(output, profile, lengths, points, weights): Part<'_>| {
            Ok((output, expansion((profile, lengths, points, weights), backend)?))
        };
        let expansions = parts.into_iter().map(part).collect::<PyResult<_>>()?;
        let lags = lags.into_iter().map(|(signal, lag)| Lag { signal, lag }).collect();
        Ok(Self(dynamics::Process { lags, linear, expansions, row_size }))
    }

    fn simulate<'py>(
        &self,
        py: Python<'py>,
        signals: PyReadonlyArray2<f64>,
        is_fed: PyReadonlyArray2<bool>,
        noises: Vec<PyReadonlyArray1<f64>>,
        threads: Option<usize>,
    ) -> PyResult<Vector<'py>> {
        let (signals, is_fed) = (signals.as_slice()?, is_fed.as_slice()?);
        let noises = noises.iter().map(|noise| noise.as_slice()).collect::<Result<Vec<_>, _>>()?;
        let size = signals.len() / self.0.row_size * noises.len() * self.0.operations();
        let threads = if noises.len() == 1 { Some(1) } else { threads };
        Ok(PyArray1::from_vec(
            py,
            workers::run(py, threads, size, |cancel| self.0.simulate(signals, is_fed, &noises, cancel))?,
        ))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        signals: PyReadonlyArray2<f64>,
        is_fed: PyReadonlyArray2<bool>,
        horizon: usize,
    ) -> PyResult<Vector<'py>> {
        let (signals, is_fed) = (signals.as_slice()?, is_fed.as_slice()?);
        let size = (signals.len() / self.0.row_size * self.0.operations()).saturating_mul(horizon);
        Ok(PyArray1::from_vec(
            py,
            workers::run(py, None, size, |cancel| self.0.predict(signals, is_fed, horizon, cancel))?,
        ))
    }
}

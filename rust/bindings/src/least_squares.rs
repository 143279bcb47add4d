//! Levenberg-Marquardt on residuals that Python computes, for small problems such as a run's start.

use std::cell::RefCell;

use freerun_kernel::vectors::dot;
use freerun_search::{Bounds, LeastSquares, Linearization, Objective, Stopped, descend};
use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray2};
use pyo3::prelude::*;

use crate::problem::{Vector, flatten};
use crate::refuse;

/// Of a forward difference, for coordinates of about unit size.
const DIFFERENCE: f64 = 1e-6;

struct Residuals<'py> {
    function: Bound<'py, PyAny>,
    upper: Vec<f64>,
    error: RefCell<Option<PyErr>>,
}

impl Residuals<'_> {
    /// Each point's residuals, end to end, and how many a point has.
    fn at(&self, points: &[f64]) -> Result<(Vec<f64>, usize), Stopped> {
        let call = || -> PyResult<_> {
            let shape = [points.len() / self.upper.len(), self.upper.len()];
            let rows = PyArray1::from_slice(self.function.py(), points).reshape(shape)?;
            let residuals: PyReadonlyArray2<f64> = self.function.call1((rows,))?.extract()?;
            Ok((flatten(&residuals), residuals.as_array().ncols()))
        };
        call().map_err(|error| {
            self.error.replace(Some(error));
            Stopped
        })
    }
}

impl Objective for Residuals<'_> {
    fn costs(&self, points: &[f64], _: Option<&[f64]>) -> Result<Vec<f64>, Stopped> {
        let (residuals, count) = self.at(points)?;
        Ok(residuals.chunks(count).map(|own| dot(own, own)).collect())
    }
}

impl LeastSquares for Residuals<'_> {
    fn linearize(&self, points: &[f64]) -> Result<Vec<Linearization>, Stopped> {
        if points.is_empty() {
            return Ok(Vec::new());
        }
        let size = self.upper.len();
        let step = |point: &[f64], axis: usize| DIFFERENCE.copysign(self.upper[axis] - point[axis] - DIFFERENCE);
        let mut moved = Vec::with_capacity(points.len() * (size + 1));
        for point in points.chunks(size) {
            moved.extend(point);
            for axis in 0..size {
                moved.extend((0..size).map(|j| point[j] + if j == axis { step(point, axis) } else { 0.0 }));
            }
        }
        let (residuals, count) = self.at(&moved)?;
        let linearization = |(point, rows): (&[f64], &[f64])| {
            let (centre, others) = rows.split_at(count);
            let column = |(axis, row): (usize, &[f64])| {
                let column: Vec<_> = row.iter().zip(centre).map(|(a, b)| (a - b) / step(point, axis)).collect();
                // A direction in which the function fails says nothing, and is left out.
                if dot(&column, &column).is_finite() { column } else { vec![0.0; count] }
            };
            let jacobian: Vec<_> = others.chunks(count).enumerate().map(column).collect();
            Linearization {
                gradient: jacobian.iter().map(|column| dot(column, centre)).collect(),
                curvature: jacobian.iter().flat_map(|a| jacobian.iter().map(|b| dot(a, b))).collect(),
            }
        };
        Ok(points.chunks(size).zip(residuals.chunks(count * (size + 1))).map(linearization).collect())
    }
}

#[pyfunction]
pub fn least_squares<'py>(
    function: Bound<'py, PyAny>,
    starts: PyReadonlyArray2<f64>,
    bounds: (Vec<f64>, Vec<f64>),
    iterations: usize,
    tolerance: f64,
) -> PyResult<(Vector<'py>, f64)> {
    let py = function.py();
    let residuals = Residuals { function, upper: bounds.1.clone(), error: RefCell::new(None) };
    let bounds = Bounds { lower: bounds.0, upper: bounds.1 };
    let ends = descend(&residuals, &bounds, &flatten(&starts), iterations, tolerance);
    if let Some(error) = residuals.error.take() {
        return Err(error);
    }
    let best = ends.map_err(refuse)?.into_iter().min_by(|a, b| a.cost.total_cmp(&b.cost));
    let best = best.ok_or_else(|| refuse("there is no start"))?;
    Ok((PyArray1::from_vec(py, best.point), best.cost))
}

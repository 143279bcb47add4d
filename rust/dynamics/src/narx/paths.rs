//! Orthogonalisation paths (Billings and Mao, 1998), scored without going back to the records.

use freerun_search::Stopped;

use super::columns::{Columns, function_values};
use super::orthogonal::{Orthogonal, inner};
use super::regression::Regression;
use super::step::blocks;
use crate::cancel::Cancel;
use crate::parallel::in_parallel;

/// Some terms and their target, rotated into one more row than there are terms. Inner products are unchanged.
pub struct Paths {
    columns: Vec<Vec<f64>>,
    target: Vec<f64>,
}

impl Paths {
    /// The regression must have the weights of a one-step fit.
    pub fn new(regression: &Regression, output: usize, terms: &[usize], cancel: &Cancel) -> Result<Self, Stopped> {
        let functions = function_values(regression, &regression.signals);
        let source = Columns::measured(regression, &functions);
        let mut paths = Self { columns: vec![Vec::new(); terms.len()], target: Vec::new() };
        // Each block is factorised along with the triangle so far, so it has several times as many rows.
        for rows in blocks(regression.span(), (4 * terms.len()).max(512)) {
            cancel.check()?;
            let mut orthogonal = Orthogonal::new([paths.target, source.target(output, rows.clone())].concat());
            for (above, &term) in paths.columns.into_iter().zip(terms) {
                let column = [above, source.column(term, rows.clone())].concat();
                let is_finite = column.iter().all(|value| value.is_finite());
                orthogonal.push(if is_finite { column } else { vec![0.0; column.len()] });
            }
            let Orthogonal { mut triangle, mut parts, residual, .. } = orthogonal;
            triangle.iter_mut().for_each(|column| column.resize(terms.len() + 1, 0.0));
            parts.push(inner(&residual, &residual).sqrt());
            paths = Self { columns: triangle, target: parts };
        }
        Ok(paths)
    }

    pub fn terms(&self) -> usize {
        self.columns.len()
    }

    /// For each path, the least-squares coefficients of its shortest prefix whose error reduction ratios add up to
    /// `cutoff`, and of up to `longer` more. Where none does, those of the whole path.
    pub fn prefixes(
        &self,
        paths: &[Vec<usize>],
        cutoff: f64,
        longer: usize,
        cancel: &Cancel,
    ) -> Result<Vec<Vec<Vec<f64>>>, Stopped> {
        let allowed = (1.0 - cutoff) * inner(&self.target, &self.target);
        let found = in_parallel(paths.len(), |path| {
            cancel.check()?;
            let (mut orthogonal, mut found) = (Orthogonal::new(self.target.clone()), Vec::new());
            for (place, &column) in paths[path].iter().enumerate() {
                orthogonal.push(self.columns[column].clone());
                if inner(&orthogonal.residual, &orthogonal.residual) < allowed || place + 1 == paths[path].len() {
                    found.push(orthogonal.coefficients(place + 1));
                }
                if found.len() > longer {
                    break;
                }
            }
            Ok(found)
        });
        found.into_iter().collect()
    }
}

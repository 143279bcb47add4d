//! Orthogonal least squares, one column at a time.

use freerun_kernel::vectors::{add_multiple, dot, vectorized};

/// A column with less than this share of its squared length outside the basis is within it, but for rounding.
pub(crate) const DEPENDENT: f64 = 1e-25;

pub(crate) fn inner(a: &[f64], b: &[f64]) -> f64 {
    vectorized(
        #[inline(always)]
        || dot(a, b),
    )
}

/// A QR factorisation that grows, and what it leaves of a target.
pub(crate) struct Orthogonal {
    /// Of unit length, or zero for a column that added nothing.
    pub basis: Vec<Vec<f64>>,
    /// The columns of R, down to the diagonal.
    pub triangle: Vec<Vec<f64>>,
    /// The target's part along each vector of the basis.
    pub parts: Vec<f64>,
    pub residual: Vec<f64>,
}

impl Orthogonal {
    pub fn new(target: Vec<f64>) -> Self {
        Self { basis: Vec::new(), triangle: Vec::new(), parts: Vec::new(), residual: target }
    }

    /// Modified Gram-Schmidt: takes the basis out of `column`, and gives its part along each vector.
    ///
    /// A second pass removes what rounding left of a column that lay mostly within the basis.
    pub fn reject(basis: &[Vec<f64>], column: &mut [f64]) -> Vec<f64> {
        let (mut parts, length) = (vec![0.0; basis.len()], inner(column, column));
        vectorized(
            #[inline(always)]
            || {
                for _ in 0..2 {
                    for (vector, total) in basis.iter().zip(&mut parts) {
                        let part = dot(vector, column);
                        add_multiple(column, -part, vector);
                        *total += part;
                    }
                    // A column that keeps a tenth of its length has lost at most one digit.
                    if dot(column, column) > 0.01 * length {
                        break;
                    }
                }
            },
        );
        parts
    }

    /// Adds a column, and gives the fall in the sum of squared residuals.
    pub fn push(&mut self, mut column: Vec<f64>) -> f64 {
        let whole = inner(&column, &column);
        let mut parts = Self::reject(&self.basis, &mut column);
        let left = inner(&column, &column);
        let length = if left > DEPENDENT * whole { left.sqrt() } else { 0.0 };
        if length > 0.0 {
            column.iter_mut().for_each(|value| *value *= 1.0 / length);
        } else {
            column.fill(0.0);
        }
        let part = inner(&column, &self.residual);
        add_multiple(&mut self.residual, -part, &column);
        parts.push(length);
        self.basis.push(column);
        self.triangle.push(parts);
        self.parts.push(part);
        part * part
    }

    /// The least-squares coefficients of the first `count` columns. One that added nothing gets zero.
    pub fn coefficients(&self, count: usize) -> Vec<f64> {
        let mut solved = self.parts[..count].to_vec();
        for (place, column) in self.triangle[..count].iter().enumerate().rev() {
            solved[place] = if column[place] > 0.0 { solved[place] / column[place] } else { 0.0 };
            let value = solved[place];
            add_multiple(&mut solved[..place], -value, column);
        }
        solved
    }
}

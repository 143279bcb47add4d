//! Forward regression by error reduction ratios (Billings, Korenberg and Chen, 1988).
//!
//! No candidate is orthogonalised or stored. Each keeps its squared length outside the basis, and its inner
//! product with the residual, which one pass over the records brings up to date. Those subtractions lose digits
//! on nearly collinear data, so a value is worked out afresh before too many have gone.

use std::sync::Arc;

use freerun_search::Stopped;

use super::columns::{Columns, function_values};
use super::orthogonal::{DEPENDENT, Orthogonal, inner};
use super::regression::Regression;
use crate::cancel::Cancel;
use crate::parallel::in_parallel;

/// Gains this close differ by rounding alone, and the earlier candidate, which is the simpler, wins.
const TIE: f64 = 1e-9;
/// Once the cost has fallen to this share, the updated inner products have lost three digits.
const STALE_COST: f64 = 1e-6;
/// A squared length that has fallen to this share by subtraction has about six digits left.
const STALE_LENGTH: f64 = 1e-10;

pub struct Forward {
    regression: Arc<Regression>,
    functions: Vec<Vec<f64>>,
    output: usize,
    candidates: Vec<Candidate>,
    orthogonal: Orthogonal,
    /// How many vectors of the basis the candidates' values allow for, once they have any.
    seen: Option<usize>,
    /// The sum of squared residuals when the inner products were last worked out afresh.
    fresh_residual: f64,
}

#[derive(Clone, Copy, Default)]
struct Candidate {
    term: usize,
    whole: f64,
    left: f64,
    /// What `left` was when it was last worked out afresh.
    fresh: f64,
    product: f64,
}

impl Forward {
    /// The regression must have the weights of a one-step fit.
    pub fn new(regression: Arc<Regression>, output: usize, terms: &[usize]) -> Self {
        let functions = function_values(&regression, &regression.signals);
        let orthogonal = Orthogonal::new(Columns::measured(&regression, &functions).target(output, regression.span()));
        let candidates = terms.iter().map(|&term| Candidate { term, ..Candidate::default() }).collect();
        Self { regression, functions, output, candidates, orthogonal, seen: None, fresh_residual: f64::INFINITY }
    }

    /// About how many operations a step takes.
    pub fn work(&self) -> usize {
        self.regression.samples() * (self.candidates.len() + 4 * self.orthogonal.basis.len())
    }

    /// The sum of squared residuals.
    pub fn cost(&self) -> f64 {
        inner(&self.orthogonal.residual, &self.orthogonal.residual)
    }

    pub fn residual(&self) -> &[f64] {
        &self.orthogonal.residual
    }

    pub fn coefficients(&self, count: usize) -> Vec<f64> {
        self.orthogonal.coefficients(count)
    }

    pub fn add(&mut self, term: usize) {
        self.candidates.retain(|candidate| candidate.term != term);
        self.orthogonal.push(Columns::measured(&self.regression, &self.functions).column(term, self.regression.span()));
    }

    /// Adds the candidate that lowers the cost most, or of equals the first. None if all depend on the basis.
    ///
    /// Once it has been stopped, the terms so far and their coefficients hold, but no more may be chosen.
    pub fn add_best(&mut self, cancel: &Cancel) -> Result<Option<usize>, Stopped> {
        self.update(cancel)?;
        let gains =
            self.candidates.iter().map(|candidate| (candidate.product.powi(2) / candidate.left, candidate.term));
        let best = gains.reduce(|best, next| if next.0 > best.0 * (1.0 + TIE) { next } else { best });
        let Some((_, term)) = best else { return Ok(None) };
        self.add(term);
        Ok(Some(term))
    }

    fn update(&mut self, cancel: &Cancel) -> Result<(), Stopped> {
        let cost = self.cost();
        let Self { regression, candidates, orthogonal, .. } = self;
        let (columns, span) = (Columns::measured(regression, &self.functions), regression.span());
        let terms: Vec<_> = candidates.iter().map(|candidate| candidate.term).collect();
        let weights = &regression.weights[self.output][span.clone()];
        let weighted = |vector: &[f64]| weights.iter().zip(vector).map(|(a, b)| a * b).collect::<Vec<_>>();

        if self.seen.is_none() {
            for (candidate, whole) in
                candidates.iter_mut().zip(columns.products::<true>(&terms, &weighted(weights), cancel)?)
            {
                (candidate.whole, candidate.left, candidate.fresh) = (whole, whole, whole);
            }
        }
        for place in self.seen.unwrap_or(0)..orthogonal.basis.len() {
            let parts = columns.products::<false>(&terms, &weighted(&orthogonal.basis[place]), cancel)?;
            for (candidate, part) in candidates.iter_mut().zip(parts) {
                candidate.left -= part * part;
                candidate.product -= part * orthogonal.parts[place];
            }
        }
        self.seen = Some(orthogonal.basis.len());
        if cost < STALE_COST * self.fresh_residual {
            let corrections = Orthogonal::reject(&orthogonal.basis, &mut orthogonal.residual);
            orthogonal.parts.iter_mut().zip(corrections).for_each(|(part, correction)| *part += correction);
            let products = columns.products::<false>(&terms, &weighted(&orthogonal.residual), cancel)?;
            candidates.iter_mut().zip(products).for_each(|(candidate, product)| candidate.product = product);
            self.fresh_residual = cost;
        }

        let is_stale =
            |candidate: &Candidate| candidate.left < STALE_LENGTH * candidate.whole.sqrt() * candidate.fresh.sqrt();
        let stale: Vec<_> = (0..candidates.len()).filter(|&place| is_stale(&candidates[place])).collect();
        let renewed = in_parallel(stale.len(), |place| {
            cancel.check()?;
            let candidate = candidates[stale[place]];
            let mut column = columns.column(candidate.term, span.clone());
            Orthogonal::reject(&orthogonal.basis, &mut column);
            let left = inner(&column, &column);
            Ok(Candidate { left, fresh: left, product: inner(&column, &orthogonal.residual), ..candidate })
        });
        for (place, candidate) in stale.into_iter().zip(renewed) {
            candidates[place] = candidate?;
        }
        // This also drops a user's function that is not finite on the records.
        candidates.retain(|candidate| candidate.left > DEPENDENT * candidate.whole);
        Ok(())
    }
}

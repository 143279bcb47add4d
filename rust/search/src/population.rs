//! Points with their costs.

use serde::{Deserialize, Serialize};

/// Costs are never NaN here: the driver turns each failure into infinity.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Population {
    pub dimensions: usize,
    /// The members, end to end.
    pub points: Vec<f64>,
    pub costs: Vec<f64>,
}

impl Population {
    pub fn size(&self) -> usize {
        self.costs.len()
    }

    #[inline]
    pub fn member(&self, index: usize) -> &[f64] {
        &self.points[index * self.dimensions..][..self.dimensions]
    }

    /// The first member of least cost.
    pub fn best(&self) -> usize {
        (0..self.size()).min_by(|&a, &b| self.costs[a].total_cmp(&self.costs[b])).unwrap_or(0)
    }

    /// The `count` members of least cost, in no particular order.
    pub(crate) fn leaders(&self, count: usize) -> Vec<usize> {
        let mut members: Vec<_> = (0..self.size()).collect();
        members.select_nth_unstable_by(count - 1, |&a, &b| self.costs[a].total_cmp(&self.costs[b]).then(a.cmp(&b)));
        members.truncate(count);
        members
    }

    /// Gives a member the place and cost of its counterpart in `other`.
    pub(crate) fn adopt(&mut self, index: usize, other: &Population) {
        self.points[index * self.dimensions..][..self.dimensions].copy_from_slice(other.member(index));
        self.costs[index] = other.costs[index];
    }

    /// Adopts each counterpart that costs strictly less.
    pub(crate) fn adopt_better(&mut self, other: &Population) {
        for index in 0..self.size() {
            if other.costs[index] < self.costs[index] {
                self.adopt(index, other);
            }
        }
    }

    /// Drops the worst members, and keeps the others in their order.
    pub(crate) fn shrink_to(&mut self, size: usize) {
        let mut kept = self.leaders(size);
        kept.sort_unstable();
        self.points = kept.iter().flat_map(|&index| self.member(index)).copied().collect();
        self.costs = kept.iter().map(|&index| self.costs[index]).collect();
    }

    /// The mean cost of the members that did not fail.
    pub(crate) fn mean_cost(&self) -> f64 {
        let finite = self.costs.iter().filter(|cost| cost.is_finite());
        let (sum, count) = finite.fold((0.0, 0.0), |(sum, count), cost| (sum + cost, count + 1.0));
        if count > 0.0 { sum / count } else { f64::INFINITY }
    }
}

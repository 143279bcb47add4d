//! What a search minimises.

/// An evaluation was cut short. The objective's owner knows why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the work was stopped")]
pub struct Stopped;

pub trait Objective {
    /// The cost of each point, given end to end. One that is not finite counts as a failure.
    ///
    /// With `ceilings`, work on a point may end once its cost is sure to exceed its ceiling. Any value
    /// above the ceiling then serves.
    fn costs(&self, points: &[f64], ceilings: Option<&[f64]>) -> Result<Vec<f64>, Stopped>;
}

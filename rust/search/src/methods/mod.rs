//! The optimisers. Each has a description, which starts it, and a state, which asks and is told.

mod differential;
mod jade;

pub use jade::Jade;

use crate::{Bounds, Population, Random};

#[derive(Clone, Debug)]
pub enum Method {
    Jade(Jade),
}

impl Method {
    pub(crate) fn population(&self) -> usize {
        match self {
            Self::Jade(jade) => jade.population,
        }
    }

    pub(crate) fn start(&self, first: Population) -> Box<dyn Optimizer> {
        match self {
            Self::Jade(jade) => Box::new(jade.start(first)),
        }
    }
}

/// What the driver lends an optimiser.
pub(crate) struct Context<'a> {
    pub bounds: &'a Bounds,
    pub random: &'a mut Random,
}

pub(crate) trait Optimizer: Send + Sync {
    /// Appends the next points to evaluate, all within the bounds.
    fn ask(&mut self, points: &mut Vec<f64>, context: &mut Context);

    /// Hears the costs of the points last asked for.
    fn tell(&mut self, trials: &Population, context: &mut Context);

    fn population(&self) -> &Population;
}

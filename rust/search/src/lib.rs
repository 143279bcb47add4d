//! Minimisation and sampling within a box. Nothing here knows what a cost stands for.
//!
//! An optimiser only proposes points and is told their costs. [`Search`] is the one driver: it evaluates,
//! keeps the history and decides when to stop. [`descend`] is Levenberg-Marquardt, and [`Sampler`] draws from a
//! posterior.

mod bounds;
mod driver;
mod least_squares;
pub mod methods;
mod mixture;
mod objective;
pub mod parallel;
mod population;
mod run;
mod sampler;

pub use bounds::Bounds;
pub use driver::Search;
pub use least_squares::{Descent, LeastSquares, Linearization, begin_descents, continue_descents, descend};
pub use mixture::{Gaussian, Mixture, log_sum};
pub use objective::{Objective, Stopped};
pub use population::Population;
pub use run::{Run, Status, Stopping};
pub use sampler::{Prior, Sample, Sampler};

/// Portable, so that a seed means the same everywhere. Each run has a stream of its own.
pub(crate) type Random = rand_chacha::ChaCha8Rng;

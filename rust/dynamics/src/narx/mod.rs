//! Polynomial NARX models: the kernels that a search for their terms is made of.
//!
//! A [`Library`] lists the candidate terms, and a [`Step`] is some of them compiled. A [`Regression`] holds
//! the records. On it, [`Forward`] and [`Paths`] choose terms by one-step error, and [`Run`] gives the
//! Jacobian of the free run by each term, chosen or not.

mod columns;
mod forward;
mod library;
mod orthogonal;
mod paths;
mod refine;
mod regression;
mod sensitivity;
mod step;

pub use forward::Forward;
pub use library::{Lag, Library, Term};
pub use paths::Paths;
pub use regression::{Fit, Regression};
pub use sensitivity::{Run, Survey};
pub use step::Step;

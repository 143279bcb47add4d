//! From a model's equations and measured records to costs, trajectories and sensitivities.
//!
//! [`Equations`] and a [`Scheme`] make a [`System`], whose step is compiled on demand. A [`Schedule`] turns
//! a [`Record`] into the rows that those kernels read. [`simulate`] runs one record, and a [`Problem`]
//! scores many candidates on many records.

mod cancel;
mod equations;
mod hold;
mod loss;
mod problem;
mod record;
mod runge_kutta;
mod schedule;
mod scheme;
mod sensitivity;
mod system;
mod trajectory;

pub use cancel::Cancel;
pub use equations::{Equations, EquationsError, Term};
pub use hold::Hold;
pub use loss::Loss;
pub use problem::{Axis, Evaluator, Part, Problem, Source};
pub use record::{Record, Target, Times};
pub use schedule::{Schedule, Stepping};
pub use scheme::Scheme;
pub use sensitivity::Slopes;
pub use system::System;
pub use trajectory::{Trajectory, simulate};

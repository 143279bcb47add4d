//! From a model's equations and measured records to costs, trajectories and sensitivities.
//!
//! [`Equations`] and a [`Scheme`] make a [`System`], whose step is compiled on demand. A [`Schedule`] turns
//! a [`Record`] into the rows that those kernels read. [`simulate`] runs one record, and a [`Problem`]
//! scores many candidates on many records.

mod cancel;
mod cost;
mod delay;
mod equations;
mod events;
mod expansion;
mod export;
mod feedback;
mod hold;
mod likelihood;
mod loss;
pub mod narx;
mod problem;
mod record;
mod rosenbrock;
mod runge_kutta;
mod schedule;
mod scheme;
mod sensitivity;
mod stiffness;
mod system;
mod trajectory;

use freerun_search::parallel;

pub use cancel::Cancel;
pub use cost::Evaluator;
pub use delay::Delay;
pub use equations::{Equations, EquationsError, Term};
pub use expansion::{Expansion, Process, Profile, simulate_with_expansions};
pub use feedback::Feedback;
pub use hold::Hold;
pub use likelihood::{Likelihood, Noise};
pub use loss::Loss;
pub use problem::{Axis, Part, Problem, Source};
pub use record::{Input, Record, Target, Times};
pub use schedule::{Schedule, Stepping};
pub use scheme::Scheme;
pub use sensitivity::Differentiation;
pub use system::System;
pub use trajectory::{Trajectory, simulate};

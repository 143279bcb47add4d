//! Recurrences as expression graphs, compiled to run one candidate in each SIMD lane.
//!
//! The route from a formula to running code:
//!
//! 1. [`Graph`] builds expressions, sharing equal subexpressions and folding constants as it goes.
//! 2. [`Function`] freezes them. It can be inlined into another graph, with or without derivatives.
//! 3. [`Recurrence`] says which arguments are parameters, states and inputs.
//! 4. `lower` leaves only primitive operations, and `program` marks the work to hoist out of the loop.
//! 5. [`Kernel`] runs the program over a [`Batch`] of candidates, through `jit` or `interpreter`.
//!
//! Every back end rounds alike, so a result does not depend on the back end or on the other lanes.

mod backend;
mod batch;
mod derivative;
mod elementary;
mod function;
mod graph;
mod interpreter;
#[cfg(target_arch = "x86_64")]
mod jit;
mod kernel;
mod lower;
mod op;

mod program;
mod recurrence;
mod switches;
pub mod vectors;

pub use backend::{Backend, BackendError};
pub use batch::{Batch, Trace};
pub use function::{Function, Line};
pub use graph::{Expr, Graph};
pub use kernel::Kernel;
pub use op::Op;
pub use recurrence::{Recurrence, Shape, Step, Variables};
pub use switches::{Band, Blend, Switch};

//! `freerun._core`: the Rust crates as Python sees them. `python/freerun/_core.pyi` describes each name.

mod least_squares;
mod narx;
mod posterior;
mod problem;
mod process;
mod search;
mod system;
mod workers;

use pyo3::prelude::*;

pyo3::import_exception!(freerun._base.errors, FreerunError);

fn refuse(reason: impl ToString) -> PyErr {
    FreerunError::new_err(reason.to_string())
}

#[pymodule]
mod _core {
    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use crate::least_squares::least_squares;
    #[pymodule_export]
    use crate::narx::{Forward, Library, Paths, Polynomial, Regression};
    #[pymodule_export]
    use crate::posterior::Inference;
    #[pymodule_export]
    use crate::problem::{Problem, point_at, values_at};
    #[pymodule_export]
    use crate::process::Process;
    #[pymodule_export]
    use crate::search::{Run, Search};
    #[pymodule_export]
    use crate::system::{Equations, System, backends, extremes, integrators};
    #[pymodule_export]
    use crate::workers::{Halted, set_time_left};
}

//! Equations, their compiled step, and single runs.

use std::borrow::Cow;
use std::sync::Arc;

use freerun_dynamics::{
    self as dynamics, Delay, Feedback, Input, Loss, Record, Schedule, Scheme, Stepping, Target, Term, Times,
};
use freerun_kernel::{Backend, Shape};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::{refuse, workers};

#[pyfunction]
pub fn backends() -> Vec<String> {
    Backend::available().map(|backend| backend.to_string()).collect()
}

#[pyfunction]
pub fn integrators() -> Vec<&'static str> {
    Scheme::integrators().map(Scheme::name).collect()
}

#[pyclass(frozen, module = "freerun._core")]
pub struct Equations(pub dynamics::Equations);

#[pymethods]
impl Equations {
    #[new]
    fn new(
        shape: (usize, usize, usize),
        listing: Vec<(String, Bound<'_, PyAny>)>,
        updates: Vec<usize>,
        outputs: Vec<usize>,
        limits: Vec<(f64, f64)>,
    ) -> PyResult<Self> {
        let term = |(kind, detail): (String, Bound<'_, PyAny>)| match kind.as_str() {
            "number" => detail.extract().map(Term::Number),
            "variable" => detail.extract().map(Term::Variable),
            _ => detail.extract().map(|arguments| Term::Apply(kind, arguments)),
        };
        let listing: Vec<_> = listing.into_iter().map(term).collect::<PyResult<_>>()?;
        let shape = Shape { parameters: shape.0, states: shape.1, inputs: shape.2 };
        dynamics::Equations::from_listing(shape, &listing, &updates, &outputs, limits).map(Self).map_err(refuse)
    }

    #[getter]
    fn switches(&self) -> bool {
        self.0.switches()
    }

    #[getter]
    fn jumps(&self) -> bool {
        self.0.jumps()
    }
}

/// A Python `int`, or a `float`.
#[derive(Clone, Copy, FromPyObject)]
pub enum IndexOrValue {
    Index(usize),
    Value(f64),
}

/// The fields of the `Feedback` of the same name: a tuple of them, or the only one.
#[derive(FromPyObject)]
enum Steering {
    Filter(usize, usize, Vec<f64>, f64),
    Restart(usize),
}

#[derive(FromPyObject)]
enum Timing<'py> {
    Stamps(PyReadonlyArray1<'py, f64>),
    Even(f64),
}

/// A record and how to step through it, read from the attributes of a Python object.
#[derive(FromPyObject)]
pub struct Course<'py> {
    samples: usize,
    times: Timing<'py>,
    inputs: Vec<(PyReadonlyArray1<'py, f64>, String, Option<IndexOrValue>)>,
    targets: Vec<(PyReadonlyArray1<'py, f64>, PyReadonlyArray1<'py, f64>)>,
    periodic: bool,
    substeps: usize,
    usual_interval: Option<f64>,
    lead_in: usize,
}

impl Course<'_> {
    pub fn record(&self) -> PyResult<Record<'_>> {
        let copy = |signal: &PyReadonlyArray1<f64>| signal.as_array().to_vec();
        let inputs = self.inputs.iter().map(|(signal, hold, delay)| {
            let signal = signal.as_slice().map_or_else(|_| copy(signal).into(), Cow::Borrowed);
            let delay = delay.map(|delay| match delay {
                IndexOrValue::Index(parameter) => Delay::Parameter(parameter),
                IndexOrValue::Value(delay) => Delay::Fixed(delay),
            });
            Ok(Input { signal, hold: hold.parse().map_err(refuse)?, delay })
        });
        let target = |(values, weights): &(_, _)| Target { values: copy(values), weights: copy(weights) };
        Ok(Record {
            samples: self.samples,
            times: match &self.times {
                Timing::Stamps(stamps) => Times::Stamps(copy(stamps)),
                Timing::Even(interval) => Times::Even(*interval),
            },
            inputs: inputs.collect::<PyResult<_>>()?,
            targets: self.targets.iter().map(target).collect(),
            periodic: self.periodic,
        })
    }

    pub fn stepping(&self) -> Stepping {
        Stepping { substeps: self.substeps, usual_interval: self.usual_interval, lead_in: self.lead_in }
    }
}

#[pyclass(frozen, module = "freerun._core")]
pub struct System(pub Arc<dynamics::System>);

#[pymethods]
impl System {
    #[new]
    fn new(
        equations: &Equations,
        scheme: &str,
        huber: Option<Vec<f64>>,
        feedback: Option<Steering>,
        backend: &str,
        noise_lags: Option<usize>,
    ) -> PyResult<Self> {
        let scheme = Scheme::named(scheme).ok_or_else(|| refuse(format!("no integrator is called {scheme:?}")))?;
        let loss = noise_lags.map(Loss::Coloured).or(huber.map(Loss::Huber)).unwrap_or(Loss::Squares);
        let backend = Backend::named(backend).map_err(refuse)?;
        let feedback = feedback.map(|feedback| match feedback {
            Steering::Filter(states, first_input, noise, interval) => {
                Feedback::Filter { states, first_input, noise, interval }
            }
            Steering::Restart(first_input) => Feedback::Restart { first_input },
        });
        Ok(Self(Arc::new(dynamics::System::new(equations.0.clone(), scheme, loss, feedback, backend))))
    }

    fn simulate<'py>(
        &self,
        py: Python<'py>,
        course: Course<'py>,
        values: Vec<f64>,
    ) -> PyResult<(Bound<'py, PyArray1<f64>>, Option<usize>, bool)> {
        let schedule = Schedule::new(course.record()?, self.0.scheme, course.stepping());
        let size = schedule.steps() * self.0.operations();
        let run = workers::run(py, Some(1), size, |cancel| dynamics::simulate(&self.0, &schedule, &values, cancel))?;
        Ok((PyArray1::from_vec(py, run.outputs), run.diverged_at, run.was_stiff))
    }
}

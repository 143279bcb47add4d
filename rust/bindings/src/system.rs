//! Equations, their compiled step, and single runs.

use std::borrow::Cow;
use std::sync::Arc;

use freerun_dynamics::{
    self as dynamics, Cancel, Delay, Expansion, Feedback, Input, Loss, Record, Schedule, Scheme, Stepping, Target,
    Term, Times, Trajectory,
};
use freerun_kernel::{Backend, Function, Line, Op, Shape};
use freerun_search::Stopped;
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::problem::{Vector, flatten};
use crate::process::{Table, expansion};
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

    fn stepped<'py>(&self, py: Python<'py>, scheme: &str) -> PyResult<(Listed<'py>, Vec<f64>)> {
        let (step, times) = self.0.stepped(scheme_named(scheme)?);
        Ok((listed(py, &step)?, times))
    }

    fn stiffness<'py>(&self, py: Python<'py>) -> PyResult<Listed<'py>> {
        listed(py, &self.0.stiffness())
    }

    fn values_at(&self, point: Vec<f64>) -> Vec<f64> {
        self.0.values_at(&point)
    }

    fn jacobian_at(&self, point: Vec<f64>) -> Vec<Vec<f64>> {
        self.0.jacobian_at(&point)
    }
}

/// A listing as `Equations` takes one, and the line of each result.
type Listed<'py> = (Vec<(&'static str, Bound<'py, PyAny>)>, Vec<usize>);

fn listed<'py>(py: Python<'py>, function: &Function) -> PyResult<Listed<'py>> {
    let (lines, results) = function.lines();
    let node = |line| match line {
        Line::Number(value) => Ok(("number", value.into_bound_py_any(py)?)),
        Line::Variable(index) => Ok(("variable", index.into_bound_py_any(py)?)),
        // The derivative of `abs` brings these two, which no model file may name.
        Line::Apply(Op::BitAnd, arguments) => Ok(("bit_and", arguments.into_bound_py_any(py)?)),
        Line::Apply(Op::BitXor, arguments) => Ok(("bit_xor", arguments.into_bound_py_any(py)?)),
        Line::Apply(op, arguments) => Ok((op.into(), arguments.into_bound_py_any(py)?)),
    };
    Ok((lines.into_iter().map(node).collect::<PyResult<_>>()?, results.to_vec()))
}

fn scheme_named(name: &str) -> PyResult<Scheme> {
    Scheme::named(name).ok_or_else(|| refuse(format!("no integrator is called {name:?}")))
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

/// An input's samples, its hold, its delay, its value before the record, and its lag in samples.
type Channel<'py> = (PyReadonlyArray1<'py, f64>, String, Option<IndexOrValue>, Option<f64>, usize);

/// A record and how to step through it, read from the attributes of a Python object.
#[derive(FromPyObject)]
pub struct Course<'py> {
    samples: usize,
    times: Timing<'py>,
    inputs: Vec<Channel<'py>>,
    targets: Vec<(PyReadonlyArray1<'py, f64>, PyReadonlyArray1<'py, f64>)>,
    periodic: bool,
    substeps: usize,
    usual_interval: Option<f64>,
    lead_in: usize,
    first: usize,
}

impl Course<'_> {
    pub fn record(&self) -> PyResult<Record<'_>> {
        let copy = |signal: &PyReadonlyArray1<f64>| signal.as_array().to_vec();
        let inputs = self.inputs.iter().map(|(signal, hold, delay, before, lag)| {
            let signal = signal.as_slice().map_or_else(|_| copy(signal).into(), Cow::Borrowed);
            let delay = delay.map(|delay| match delay {
                IndexOrValue::Index(parameter) => Delay::Parameter(parameter),
                IndexOrValue::Value(delay) => Delay::Fixed(delay),
            });
            let delay = if *lag > 0 { Some(Delay::Lag(*lag)) } else { delay };
            Ok(Input { signal, hold: hold.parse().map_err(refuse)?, delay, before: *before })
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
        Stepping {
            substeps: self.substeps,
            usual_interval: self.usual_interval,
            lead_in: self.lead_in,
            first: self.first,
        }
    }
}

#[pyclass(frozen, module = "freerun._core")]
pub struct System(pub Arc<dynamics::System>, Vec<Expansion>);

impl System {
    fn run(&self, schedule: &Schedule, values: &[f64], cancel: &Cancel) -> Result<Trajectory, Stopped> {
        if self.1.is_empty() {
            dynamics::simulate(&self.0, schedule, values, cancel)
        } else {
            dynamics::simulate_with_expansions(&self.0, &self.1, schedule, values, cancel)
        }
    }

    /// About how much work one run is.
    fn operations(&self, schedule: &Schedule) -> usize {
        schedule.steps() * (self.0.operations() + self.1.iter().map(Expansion::operations).sum::<usize>())
    }
}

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
        expansions: Vec<Table<'_>>,
    ) -> PyResult<Self> {
        let scheme = scheme_named(scheme)?;
        let loss = noise_lags.map(Loss::Coloured).or(huber.map(Loss::Huber)).unwrap_or(Loss::Squares);
        let backend = Backend::named(backend).map_err(refuse)?;
        let feedback = feedback.map(|feedback| match feedback {
            Steering::Filter(states, first_input, noise, interval) => {
                Feedback::Filter { states, first_input, noise, interval }
            }
            Steering::Restart(first_input) => Feedback::Restart { first_input },
        });
        let expansions = expansions.into_iter().map(|table| expansion(table, backend)).collect::<PyResult<_>>()?;
        Ok(Self(Arc::new(dynamics::System::new(equations.0.clone(), scheme, loss, feedback, backend)), expansions))
    }

    fn simulate<'py>(
        &self,
        py: Python<'py>,
        course: Course<'py>,
        values: Vec<f64>,
    ) -> PyResult<(Bound<'py, PyArray1<f64>>, Option<usize>, bool)> {
        let schedule = Schedule::new(course.record()?, self.0.scheme, course.stepping());
        let run = workers::run(py, Some(1), self.operations(&schedule), |cancel| self.run(&schedule, &values, cancel))?;
        Ok((PyArray1::from_vec(py, run.outputs), run.diverged_at, run.was_stiff))
    }

    fn simulate_each<'py>(
        &self,
        py: Python<'py>,
        course: Course<'py>,
        values: PyReadonlyArray2<f64>,
    ) -> PyResult<Vector<'py>> {
        let mut schedule = Schedule::new(course.record()?, self.0.scheme, course.stepping());
        schedule.keep_blocks();
        let ((runs, width), values) = (values.as_array().dim(), flatten(&values));
        let outputs = workers::run(py, Some(1), self.operations(&schedule).saturating_mul(runs), |cancel| {
            let run = |row: usize| Ok(self.run(&schedule, &values[row * width..][..width], cancel)?.outputs);
            (0..runs).map(run).collect::<Result<Vec<_>, _>>()
        })?;
        Ok(PyArray1::from_vec(py, outputs.concat()))
    }
}

/// In one pass and one call, since every run is checked against its training range.
#[pyfunction]
pub fn extremes(signals: Vec<PyReadonlyArray1<f64>>) -> Vec<(f64, f64)> {
    const EMPTY: (f64, f64) = (f64::INFINITY, f64::NEG_INFINITY);
    // Unlike `f64::min`, a plain comparison is one vector instruction.
    let lesser = |a: f64, b: f64| if b < a { b } else { a };
    let greater = |a: f64, b: f64| if b > a { b } else { a };
    let widened = |(low, high), value: &f64| (lesser(low, *value), greater(high, *value));
    let of = |signal: &PyReadonlyArray1<f64>| {
        let Ok(values) = signal.as_slice() else { return signal.as_array().iter().fold(EMPTY, widened) };
        let ((chunks, rest), mut lows, mut highs) = (values.as_chunks::<12>(), [EMPTY.0; 12], [EMPTY.1; 12]);
        for chunk in chunks {
            lows = std::array::from_fn(|lane| lesser(lows[lane], chunk[lane]));
            highs = std::array::from_fn(|lane| greater(highs[lane], chunk[lane]));
        }
        let ends = (lows.into_iter().fold(EMPTY.0, lesser), highs.into_iter().fold(EMPTY.1, greater));
        rest.iter().fold(ends, widened)
    };
    signals.iter().map(of).collect()
}

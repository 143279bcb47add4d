//! Running work off the interpreter: on a private thread pool, until it ends, a signal comes or its time is up.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use freerun_dynamics::Cancel;
use freerun_search::Stopped;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::refuse;

pyo3::create_exception!(freerun._core, Halted, PyException, "The search may not go on. The argument is its status.");

thread_local! {
    /// Work that this thread asks for raises `Halted` from then on.
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Too short for a person to notice, and long enough that taking the interpreter back costs nothing.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// In operations times lanes: work this small takes less time than waking a pool.
const NOT_WORTH_SHARING: usize = 6_000_000;
/// Work this small ends well within a second, even in the interpreter, so needs no watching.
const NOT_WORTH_WATCHING: usize = 200_000_000;

/// The moment that is `seconds` from now, or none if that is too far off to come.
pub fn deadline_in(seconds: f64) -> Option<Instant> {
    Instant::now().checked_add(Duration::try_from_secs_f64(seconds.max(0.0)).ok()?)
}

#[pyfunction]
pub fn set_time_left(seconds: f64) {
    DEADLINE.set(deadline_in(seconds));
}

/// Pools are keyed by process, because a forked child inherits them without their threads.
///
/// The lock is taken only while attached to the interpreter, so no fork can happen while it is held.
fn pool(_: Python<'_>, threads: Option<usize>) -> PyResult<Arc<ThreadPool>> {
    type Key = (u32, Option<usize>);
    static POOLS: Mutex<BTreeMap<Key, Arc<ThreadPool>>> = Mutex::new(BTreeMap::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (std::process::id(), threads);
    if let Some(pool) = pools.get(&key) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build().map_err(refuse)?;
    Ok(pools.entry(key).or_insert(Arc::new(pool)).clone())
}

/// Does `work`, of about `size` operations, with the interpreter released. A signal's exception stops it, and so
/// does the calling thread's deadline.
pub fn run<T: Send>(
    py: Python<'_>,
    threads: Option<usize>,
    size: usize,
    work: impl FnOnce(&Cancel) -> Result<T, Stopped> + Send,
) -> PyResult<T> {
    let cancel = &Cancel::default().until(DEADLINE.get());
    let out_of_time = |_: Stopped| Halted::new_err("time");
    if size < if threads == Some(1) { NOT_WORTH_WATCHING } else { NOT_WORTH_SHARING } {
        return py.detach(|| work(cancel)).map_err(out_of_time);
    }
    let pool = pool(py, threads)?;
    py.detach(|| {
        pool.in_place_scope(|scope| {
            let (sender, receiver) = channel();
            // Sending fails only once the result is no longer wanted.
            scope.spawn(move |_| drop(sender.send(work(cancel))));
            loop {
                match receiver.recv_timeout(SIGNAL_INTERVAL) {
                    Ok(result) => return result.map_err(out_of_time),
                    Err(RecvTimeoutError::Disconnected) => return Err(refuse(Stopped)),
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals()).inspect_err(|_| cancel.request())?;
                    }
                }
            }
        })
    })
}

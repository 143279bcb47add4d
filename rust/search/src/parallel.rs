//! Sharing work among the threads of the caller's pool.

use rayon::prelude::*;

/// How many threads share the work: those of the pool that this is called in, or else just the caller.
pub fn threads() -> usize {
    rayon::current_thread_index().map_or(1, |_| rayon::current_num_threads())
}

/// Never starts rayon's global pool, which would hang in a forked child.
pub fn in_parallel<T: Send>(tasks: usize, work: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
    match threads() {
        1 => (0..tasks).map(work).collect(),
        _ => (0..tasks).into_par_iter().with_max_len(1).map(work).collect(),
    }
}

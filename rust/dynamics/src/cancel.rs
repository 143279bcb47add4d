//! Stopping long work, from another thread or at a deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use freerun_search::Stopped;

/// Whether to stop. Work checks it between short pieces.
#[derive(Default)]
pub struct Cancel {
    is_requested: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Cancel {
    pub fn request(&self) {
        self.is_requested.store(true, Ordering::Relaxed);
    }

    /// One that stops whenever this does, and also at `deadline`.
    pub fn until(&self, deadline: Option<Instant>) -> Self {
        Self { is_requested: self.is_requested.clone(), deadline: self.deadline.into_iter().chain(deadline).min() }
    }

    pub fn check(&self) -> Result<(), Stopped> {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if is_late || self.is_requested.load(Ordering::Relaxed) { Err(Stopped) } else { Ok(()) }
    }
}

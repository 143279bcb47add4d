//! Stopping long work from another thread.

use std::sync::atomic::{AtomicBool, Ordering};

use freerun_search::Stopped;

/// A request to stop, which roll-outs look at between blocks.
#[derive(Default)]
pub struct Cancel(AtomicBool);

impl Cancel {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<(), Stopped> {
        if self.0.load(Ordering::Relaxed) { Err(Stopped) } else { Ok(()) }
    }
}

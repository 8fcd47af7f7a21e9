//! A value that one thread can move out of an immutable, shared state.

use std::sync::Mutex;

/// The mutex only makes this safe Rust: it is never waited for, as each cell has a single taker.
pub(crate) struct TakeCell<T>(Mutex<Option<T>>);

impl<T> TakeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(Some(value)))
    }

    /// `None` once it has been taken.
    pub(crate) fn take(&self) -> Option<T> {
        self.0.try_lock().ok()?.take()
    }
}

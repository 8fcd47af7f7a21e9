//! A value that one thread can move out of an immutable, shared state.

use std::sync::{Mutex, PoisonError};

/// The mutex only makes this safe Rust: it is never waited for, as each cell has a single taker.
pub(crate) struct TakeCell<T>(Mutex<Option<T>>);

impl<T> TakeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(Some(value)))
    }

    pub(crate) fn empty() -> Self {
        Self(Mutex::new(None))
    }

    /// Fills an empty cell. Its taker must not look before it has been told.
    pub(crate) fn put(&self, value: T) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
    }

    /// `None` once it has been taken.
    pub(crate) fn take(&self) -> Option<T> {
        self.0.try_lock().ok()?.take()
    }
}

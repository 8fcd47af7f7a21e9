//! Jobs that several workers share out among themselves.

use crate::{primitives::AtomicU64, take_cell::TakeCell};
use std::sync::atomic::Ordering::Relaxed;

/// Each job goes to one taker, in order. Taking is lock-free.
pub struct Jobs<T> {
    jobs: Box<[TakeCell<T>]>,
    claimed: AtomicU64,
}

impl<T> Jobs<T> {
    /// The first job that nobody has taken.
    pub fn take(&self) -> Option<T> {
        self.jobs.get(self.claimed.fetch_add(1, Relaxed) as usize)?.take()
    }

    /// How many nobody has taken.
    pub fn left(&self) -> usize {
        self.jobs.len().saturating_sub(self.claimed.load(Relaxed) as usize)
    }
}

impl<T> FromIterator<T> for Jobs<T> {
    fn from_iter<I: IntoIterator<Item = T>>(jobs: I) -> Self {
        Self { jobs: jobs.into_iter().map(TakeCell::new).collect(), claimed: AtomicU64::new(0) }
    }
}

opaque_debug!(Jobs<T>, left: |it| it.left());

//! The handle through which other threads add keys.

use super::lanes::Priority;
use crate::mpsc::Producer;
use std::{fmt, time::Duration};

pub(super) struct Addition<K> {
    pub(super) key: K,
    pub(super) priority: Priority,
    pub(super) delay: Option<Duration>,
}

/// Lets any thread add keys, from [`Queue::adder`](super::Queue::adder). Clones add to the same queue.
///
/// Adding is lock-free. An addition waits in a list until the queue's owner collects it, and takes effect then. Once
/// the queue is dropped, nothing is kept. Only the first addition after a collection wakes the owner, so a thread that
/// stalls just before that delays the wake-up.
pub struct Adder<K>(pub(super) Producer<Addition<K>>);

impl<K> Adder<K> {
    /// As [`Queue::add`](super::Queue::add).
    pub fn add(&self, key: K, priority: Priority) {
        self.0.push(Addition { key, priority, delay: None });
    }

    /// As [`Queue::add_after`](super::Queue::add_after).
    pub fn add_after(&self, key: K, priority: Priority, delay: Duration) {
        self.0.push(Addition { key, priority, delay: Some(delay) });
    }
}

impl<K> Clone for Adder<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Adder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adder").finish_non_exhaustive()
    }
}

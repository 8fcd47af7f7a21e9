//! The handle through which other threads add keys.

use super::lanes::Priority;
use crate::mpsc::Producer;
use derive_where::derive_where;
use std::time::Duration;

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
#[derive_where(Clone)]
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

opaque_debug!(Adder<K>);

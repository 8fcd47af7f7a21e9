//! Every synchronising primitive that the crate uses. The loom models replace this module, and no other.

mod epoch;

use std::{
    hint::spin_loop,
    sync::{
        Arc,
        atomic::{self, AtomicU8, Ordering, Ordering::Relaxed},
    },
};

pub(crate) use atomic_waker::AtomicWaker;
pub(crate) use epoch::{Pinned, Reclaimer};
pub(crate) use std::sync::atomic::{AtomicU64, fence};

/// std's, with loom's way to reach the value through `&mut`.
pub(crate) struct AtomicPtr<T>(atomic::AtomicPtr<T>);

impl<T> AtomicPtr<T> {
    #[inline]
    pub(crate) fn new(pointer: *mut T) -> Self {
        Self(atomic::AtomicPtr::new(pointer))
    }

    #[inline]
    pub(crate) fn load(&self, order: Ordering) -> *mut T {
        self.0.load(order)
    }

    #[inline]
    pub(crate) fn compare_exchange(
        &self,
        old: *mut T,
        new: *mut T,
        won: Ordering,
        lost: Ordering,
    ) -> Result<*mut T, *mut T> {
        self.0.compare_exchange(old, new, won, lost)
    }

    #[inline]
    pub(crate) fn with_mut<R>(&mut self, edit: impl FnOnce(&mut *mut T) -> R) -> R {
        edit(self.0.get_mut())
    }
}

/// Keeps a loaded value alive without touching its reference count.
pub(crate) type Guard<T> = arc_swap::Guard<Arc<T>>;

/// An `Arc` that threads can load and replace without a lock.
pub(crate) struct AtomicArc<T>(arc_swap::ArcSwap<T>);

impl<T> AtomicArc<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self(arc_swap::ArcSwap::new(value))
    }

    #[inline]
    pub(crate) fn load(&self) -> Guard<T> {
        self.0.load()
    }

    /// Stores `next` if the cell still holds `current`, and says whether it did.
    pub(crate) fn compare_and_set(&self, current: &Arc<T>, next: Arc<T>) -> bool {
        Arc::ptr_eq(&self.0.compare_and_swap(current, next), current)
    }
}

/// Spins for a bounded time, so that the writer who won can go on with warm caches.
pub(crate) fn back_off(losses: u32) {
    for _ in 0..64_u32 << losses.min(4) {
        spin_loop();
    }
}

/// Spins while `holds` does, for a bounded time: about as long as a large transaction takes to claim its slots.
pub(crate) fn spin_while(holds: impl Fn() -> bool) {
    (0..1024).take_while(|_| holds()).for_each(|_| spin_loop());
}

/// Commits after a lost race during which the other holders of a value are taken to be writers.
const COMMITS_TO_CALM_DOWN: u8 = 64;
const SPINS_FOR_READERS: u32 = 128;

/// A hint about who should free a replaced value. Nothing but speed depends on it.
#[derive(Default)]
pub(crate) struct Contention(AtomicU8);

impl Contention {
    pub(crate) fn note_lost_race(&self) {
        self.0.store(COMMITS_TO_CALM_DOWN, Relaxed);
    }

    /// Spins for a bounded time while readers still hold `replaced`, so that the caller frees it.
    ///
    /// A reader that was left to free it would pay for the writer's whole path, on a cold cache. A
    /// writer that lost may as well, because that keeps it out of the winner's way.
    pub(crate) fn outlast_readers<T>(&self, replaced: &Arc<T>) {
        match self.0.load(Relaxed).checked_sub(1) {
            Some(calmer) => self.0.store(calmer, Relaxed),
            None => (0..SPINS_FOR_READERS)
                .take_while(|_| Arc::strong_count(replaced) > 1)
                .for_each(|_| spin_loop()),
        }
    }
}

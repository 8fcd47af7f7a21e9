//! The core's primitives on loom.

use loom::sync::atomic::{self, Ordering};
use std::{
    sync::{Arc, Mutex},
    task::Waker,
};

pub(crate) use loom::sync::atomic::fence;

/// Loom remembers only the last access to an atomic. A writer's own load would thus hide its race with an
/// earlier reader, and the other order would never be tried.
pub(crate) struct AtomicU64 {
    value: atomic::AtomicU64,
    /// Each load stores here first, so that loom sees a race. Nobody loads it, so it orders nothing.
    loads: atomic::AtomicBool,
}

impl AtomicU64 {
    pub(crate) fn new(value: u64) -> Self {
        Self { value: atomic::AtomicU64::new(value), loads: atomic::AtomicBool::new(false) }
    }

    pub(crate) fn load(&self, order: Ordering) -> u64 {
        self.loads.store(true, Ordering::Relaxed);
        self.value.load(order)
    }

    pub(crate) fn store(&self, value: u64, order: Ordering) {
        self.value.store(value, order);
    }

    pub(crate) fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.loads.store(true, Ordering::Relaxed);
        self.value.swap(value, order)
    }

    pub(crate) fn fetch_add(&self, value: u64, order: Ordering) -> u64 {
        self.value.fetch_add(value, order)
    }

    pub(crate) fn fetch_sub(&self, value: u64, order: Ordering) -> u64 {
        self.value.fetch_sub(value, order)
    }

    pub(crate) fn fetch_update(
        &self,
        won: Ordering,
        lost: Ordering,
        update: impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, u64> {
        self.loads.store(true, Ordering::Relaxed);
        self.value.fetch_update(won, lost, update)
    }

    pub(crate) fn fetch_or(&self, value: u64, order: Ordering) -> u64 {
        self.loads.store(true, Ordering::Relaxed);
        self.value.fetch_or(value, order)
    }

    pub(crate) fn compare_exchange(
        &self,
        old: u64,
        new: u64,
        won: Ordering,
        lost: Ordering,
    ) -> Result<u64, u64> {
        self.value.compare_exchange(old, new, won, lost)
    }
}

pub(crate) type Guard<T> = Arc<T>;

/// Stands in for arc-swap, and promises only acquire and release, so the core may rely on no more.
pub(crate) struct AtomicArc<T> {
    current: AtomicU64,
    /// Every value ever offered. Loom does not see this lock, so it orders nothing.
    values: Mutex<Vec<Arc<T>>>,
}

impl<T> AtomicArc<T> {
    pub(crate) fn new(value: Arc<T>) -> Self {
        Self { current: AtomicU64::new(0), values: Mutex::new(vec![value]) }
    }

    pub(crate) fn load(&self) -> Guard<T> {
        let current = self.current.load(Ordering::Acquire);
        Arc::clone(&self.values.lock().unwrap()[current as usize])
    }

    pub(crate) fn compare_and_set(&self, current: &Arc<T>, next: Arc<T>) -> bool {
        let (current, next) = {
            let mut values = self.values.lock().unwrap();
            values.push(Arc::clone(&next));
            // By first position, as a value may be stored twice.
            let position =
                |wanted: &Arc<T>| values.iter().position(|value| Arc::ptr_eq(value, wanted)).unwrap();
            (position(current) as u64, position(&next) as u64)
        };
        self.current.compare_exchange(current, next, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }
}

pub(crate) struct AtomicWaker(loom::future::AtomicWaker);

impl AtomicWaker {
    pub(crate) fn new() -> Self {
        Self(loom::future::AtomicWaker::new())
    }

    pub(crate) fn register(&self, waker: &Waker) {
        self.0.register_by_ref(waker);
    }

    pub(crate) fn wake(&self) {
        self.0.wake();
    }
}

pub(crate) fn back_off(_losses: u32) {}

#[derive(Default)]
pub(crate) struct Contention(());

impl Contention {
    pub(crate) fn note_lost_race(&self) {}

    pub(crate) fn outlast_readers<T>(&self, _replaced: &Arc<T>) {}
}

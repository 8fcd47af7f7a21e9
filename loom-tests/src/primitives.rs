//! The core's primitives on loom.

use loom::sync::atomic::{self, Ordering};
use std::{
    any::Any,
    marker::PhantomData,
    mem, ptr,
    sync::{Arc, Mutex, OnceLock},
    task::Waker,
    thread,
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

pub(crate) struct AtomicPtr<T> {
    address: AtomicU64,
    /// The last value stored. Loom cannot see the reference counts that give a thread `&mut`, so that reads this.
    latest: std::sync::atomic::AtomicPtr<T>,
}

impl<T> AtomicPtr<T> {
    pub(crate) fn new(pointer: *mut T) -> Self {
        Self { address: AtomicU64::new(pointer.expose_provenance() as u64), latest: pointer.into() }
    }

    pub(crate) fn load(&self, order: Ordering) -> *mut T {
        ptr::with_exposed_provenance_mut(self.address.load(order) as usize)
    }

    pub(crate) fn compare_exchange(
        &self,
        old: *mut T,
        new: *mut T,
        won: Ordering,
        lost: Ordering,
    ) -> Result<*mut T, *mut T> {
        let outcome =
            self.address.compare_exchange(old.addr() as u64, new.expose_provenance() as u64, won, lost);
        let held = outcome.map_err(|held| ptr::with_exposed_provenance_mut(held as usize));
        held.map(|_| self.latest.swap(new, Ordering::Relaxed))
    }

    pub(crate) fn with_mut<R>(&mut self, edit: impl FnOnce(&mut *mut T) -> R) -> R {
        let before = *self.latest.get_mut();
        let result = edit(self.latest.get_mut());
        if *self.latest.get_mut() != before {
            *self = Self::new(*self.latest.get_mut());
        }
        result
    }
}

/// Stands in for the epochs. Loom does not see these locks, so they order nothing.
#[derive(Default)]
struct Epochs {
    /// Dropped at the end of the execution, if not before.
    retired: Mutex<Vec<Box<dyn Any + Send>>>,
    /// How many there are, once [`free_garbage_early`] was called.
    pins: OnceLock<AtomicU64>,
}

loom::lazy_static! {
    static ref EPOCHS: Epochs = Epochs::default();
}

/// Until the end of this execution, garbage is dropped as soon as no thread has a pin.
///
/// It is not the default, because counting pins orders the threads, and would hide a missing fence.
pub fn free_garbage_early() {
    EPOCHS.pins.get_or_init(|| AtomicU64::new(0));
}

pub(crate) struct Reclaimer<G>(PhantomData<fn(G)>);

pub(crate) struct Pinned<G>(PhantomData<G>);

impl<G> Reclaimer<G> {
    pub(crate) const fn new() -> Self {
        Self(PhantomData)
    }

    pub(crate) fn pin(&self) -> Pinned<G> {
        if let Some(pins) = EPOCHS.pins.get() {
            pins.fetch_add(1, Ordering::AcqRel);
        }
        Pinned(PhantomData)
    }
}

impl<G: Send + 'static> Pinned<G> {
    pub(crate) fn retire(&self, garbage: G) {
        EPOCHS.retired.lock().unwrap().push(Box::new(garbage));
    }
}

impl<G> Drop for Pinned<G> {
    fn drop(&mut self) {
        if !thread::panicking()
            && EPOCHS.pins.get().is_some_and(|pins| pins.fetch_sub(1, Ordering::AcqRel) == 1)
        {
            let garbage = mem::take(&mut *EPOCHS.retired.lock().unwrap());
            drop(garbage);
        }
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

pub(crate) fn spin_while(_holds: impl Fn() -> bool) {}

#[derive(Default)]
pub(crate) struct Contention(());

impl Contention {
    pub(crate) fn note_lost_race(&self) {}

    pub(crate) fn outlast_readers<T>(&self, _replaced: &Arc<T>) {}
}

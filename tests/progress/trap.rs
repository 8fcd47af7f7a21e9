//! A key and a hasher that run a hook at a chosen call on the current thread.

use std::{
    cell::{Cell, RefCell},
    hash::{BuildHasher, DefaultHasher, Hash, Hasher},
    sync::mpsc,
    thread::{self, JoinHandle},
};

thread_local! {
    static CALLS_LEFT: Cell<usize> = const { Cell::new(0) };
    static TRAPS_DROPS: Cell<Option<bool>> = const { Cell::new(None) };
    static HOOK: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

pub fn arm(call: usize, hook: impl FnOnce() + 'static) {
    CALLS_LEFT.set(call);
    HOOK.set(Some(Box::new(hook)));
}

/// From now on this thread counts only calls to `Drop`, or only the others.
pub fn narrow(to_drops: bool) {
    TRAPS_DROPS.set(Some(to_drops));
}

/// Says whether the hook had yet to run.
pub fn disarm() -> bool {
    HOOK.take().is_some()
}

fn step(is_drop: bool) {
    if TRAPS_DROPS.get() == Some(!is_drop) {
        return;
    }
    match CALLS_LEFT.get() {
        0 => HOOK.take().into_iter().for_each(|hook| hook()),
        left => CALLS_LEFT.set(left - 1),
    }
}

pub struct Frozen(mpsc::Sender<()>, JoinHandle<()>);

impl Frozen {
    pub fn thaw(self) {
        drop(self.0);
        self.1.join().unwrap();
    }
}

/// Runs `work` on a thread that stops at the given call, or returns `None` if there are not so many.
pub fn freeze(call: usize, work: impl FnOnce() + Send + 'static) -> Option<Frozen> {
    let ((frozen, is_frozen), (thaw, is_thawed)) = (mpsc::channel(), mpsc::channel());
    let thread = thread::spawn(move || {
        arm(call, move || {
            frozen.send(()).unwrap();
            is_thawed.recv().ok();
        });
        work();
        disarm();
    });
    let frozen = Frozen(thaw, thread);
    if is_frozen.recv().is_ok() {
        return Some(frozen);
    }
    frozen.thaw();
    None
}

#[derive(Debug)]
pub struct Key(pub u32);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        step(false);
        self.0.hash(state);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        step(false);
        self.0 == other.0
    }
}

impl Eq for Key {}

impl Clone for Key {
    fn clone(&self) -> Self {
        step(false);
        Self(self.0)
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        step(true);
    }
}

/// Unseeded, so that the same operation makes the same calls each time.
#[derive(Clone, Default)]
pub struct TrappedHasher;

impl BuildHasher for TrappedHasher {
    type Hasher = DefaultHasher;

    fn build_hasher(&self) -> DefaultHasher {
        step(false);
        DefaultHasher::new()
    }
}

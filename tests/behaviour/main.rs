//! What each structure promises, case by case.

mod causes;
mod collections;
mod dependencies;
mod derived;
mod feed;
mod ledger;
#[path = "../support/manual.rs"]
mod manual;
#[path = "../support/mirror.rs"]
mod mirror;
mod mirrors;
mod mpsc;
mod queue;
mod ref_index;
mod scheduler;
mod sources;
mod tables;
mod versions;
mod writes;

use std::{
    hash::{BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Wake, Waker},
};

/// For tests that count calls: the count follows the trie's shape, which a random seed would change.
type Unseeded = BuildHasherDefault<DefaultHasher>;

#[derive(Default)]
struct WakeCount(AtomicUsize);

impl Wake for WakeCount {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A waker, and a way to ask how often it was woken.
fn counting_waker() -> (Waker, impl Fn() -> usize) {
    let count = Arc::new(WakeCount::default());
    (Waker::from(Arc::clone(&count)), move || count.0.load(SeqCst))
}

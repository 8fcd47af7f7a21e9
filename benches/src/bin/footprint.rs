//! Prints memory figures as JSON. It is a program of its own because counting slows the allocator.
//!
//! With the arguments `heap-left CONTENDER` or `controllers-heap CONTENDER`, it prints the MiB of heap of that case.

use benches::{
    OURS,
    cases::{growth, index::Pool},
    keys::Key,
    operator::{controllers, scenarios},
    peers::{Index, LockedIndex, Mutex, RwLock, Shared},
    scaled,
};
use kube_lockfree::RefIndex;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use std::{alloc::System, collections::BTreeMap, mem, thread, time::Duration};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// glibc's header and rounding, so that many small allocations do not look cheaper than they are.
const BYTES_PER_ALLOCATION: usize = 16;

fn live_bytes() -> f64 {
    let stats = ALLOCATOR.stats();
    (stats.bytes_allocated - stats.bytes_deallocated
        + (stats.allocations - stats.deallocations) * BYTES_PER_ALLOCATION) as f64
}

/// What a write in place has replaced is freed a little later, so this waits until nothing more goes.
fn bytes_at_rest() -> f64 {
    let mut bytes = live_bytes();
    loop {
        thread::sleep(Duration::from_millis(scaled(250) as u64));
        if mem::replace(&mut bytes, live_bytes()) == bytes {
            return bytes;
        }
    }
}

fn growth_in_bytes(fill: &mut dyn FnMut()) -> f64 {
    let before = bytes_at_rest();
    fill();
    bytes_at_rest() - before
}

fn bytes_per_edge<I: Index>() -> f64 {
    let owners = scaled(100_000);
    let (pool, mut index) = (Pool::new(owners), None::<I>);
    growth_in_bytes(&mut || index = Some(pool.load())) / (3 * owners) as f64
}

fn main() {
    if let [case, contender] = Vec::from_iter(std::env::args().skip(1).map(|argument| &*argument.leak()))[..]
    {
        let measure = if case == "heap-left" { scenarios::heap_left } else { controllers::heap_at_rest };
        return println!("{}", measure(contender, live_bytes) / f64::from(1 << 20));
    }
    let mut figures = BTreeMap::from([
        (OURS.to_owned(), bytes_per_edge::<RefIndex<Key, Key>>()),
        ("mutex".to_owned(), bytes_per_edge::<Mutex<LockedIndex>>()),
        ("rwlock".to_owned(), bytes_per_edge::<RwLock<LockedIndex>>()),
        ("rwlock-shared".to_owned(), bytes_per_edge::<RwLock<LockedIndex<Shared>>>()),
    ]);
    for (name, subject) in growth::SUBJECTS {
        for size in growth::SIZES {
            subject(size, &mut |fill| {
                _ = figures.insert(format!("{name} {size}"), growth_in_bytes(fill) / size as f64)
            });
        }
    }
    println!("{}", serde_json::json!(figures));
}

//! Threads add keys to a work queue while one takes them. Every other key that is added is queued already.

use crate::{
    Workload,
    keys::{self, Key},
    peers::WorkQueue,
};
use std::{
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Instant,
};

const KEYS: usize = 100_000;

/// The taker leaves this many keys queued, so that one which was added a moment ago still is.
const BACKLOG: usize = 1000;

/// No adder gets further ahead of the taker than this many keys, or it would come round to those that are queued.
const LONGEST_LEAD: usize = 10_000;

/// The keys that an adder claims at once.
const BATCH: usize = 256;

pub(super) fn mix<Q: WorkQueue>() -> Workload {
    let keys: Vec<Key> =
        (0..KEYS).map(|at| format!("{}/{}", keys::namespace(at), keys::name(at)).into()).collect();
    Box::new(move |operations, threads| {
        let (adder, mut taker) = Q::open();
        let batches = operations.div_ceil(2 * BATCH) + BACKLOG.div_ceil(BATCH);
        let (claimed, taken, adders) =
            (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(threads - 1));
        let add = || {
            while let Some(batch) = Some(claimed.fetch_add(1, Relaxed)).filter(|batch| *batch < batches) {
                while batch * BATCH > taken.load(Relaxed) + LONGEST_LEAD {
                    thread::yield_now();
                }
                for at in (batch * BATCH..).take(BATCH) {
                    Q::add(&adder, &keys[at % KEYS]);
                    Q::add(&adder, &keys[(at - at % BATCH / 2) % KEYS]);
                }
            }
            adders.fetch_sub(1, Relaxed);
        };
        let started = Instant::now();
        thread::scope(|scope| {
            for _ in 1..threads {
                scope.spawn(add);
            }
            let mut count: usize = 0;
            loop {
                let have_ended = adders.load(Relaxed) == 0;
                if taker.work_on_one(BACKLOG, |key| _ = black_box(key)) {
                    count += 1;
                    if count.is_multiple_of(BATCH) {
                        taken.store(count, Relaxed);
                    }
                } else if have_ended {
                    break;
                } else {
                    thread::yield_now();
                }
            }
        });
        started.elapsed().as_nanos() as f64 / (batches * 2 * BATCH) as f64
    })
}

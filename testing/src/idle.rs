//! Finds out when a Tokio runtime has no task that can run.
//!
//! On one thread, a paused clock moves on only then, so a short sleep ends exactly then. A runtime with worker threads
//! cannot be paused. It is idle when two looks find each worker in the same park, and no task waits for one.

use std::{hint, thread, time::Duration};
use tokio::{
    runtime::{Handle, RuntimeFlavor, RuntimeMetrics},
    task::spawn_blocking,
    time::{self, Instant},
};

/// Tokio's timers know no less.
const TICK: Duration = Duration::from_millis(1);

/// Keeps the clock paused, if it can be and was not.
pub(crate) struct Pause {
    must_resume: bool,
}

impl Pause {
    pub(crate) fn begin() -> Self {
        let must_resume = has_one_thread() && !is_paused();
        if must_resume {
            time::pause();
        }
        Self { must_resume }
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if self.must_resume && Handle::try_current().is_ok() && is_paused() {
            time::resume();
        }
    }
}

fn has_one_thread() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread
}

/// Tokio does not say, and panics if it is paused twice.
fn is_paused() -> bool {
    let (of_tokio, real) = (Instant::now(), std::time::Instant::now());
    while real.elapsed().is_zero() {
        hint::spin_loop();
    }
    Instant::now() == of_tokio
}

pub(crate) async fn idle() {
    if has_one_thread() {
        let _pause = Pause::begin();
        return time::sleep(TICK).await;
    }
    loop {
        let metrics = Handle::current().metrics();
        // On a thread of its own, as the caller may be keeping a worker awake.
        if spawn_blocking(move || comes_to_a_stop(&metrics)).await.unwrap_or(false) {
            return;
        }
    }
}

/// It gives up after a tick, so that the caller can be cancelled.
fn comes_to_a_stop(metrics: &RuntimeMetrics) -> bool {
    // A worker's count is odd while it is parked.
    let counts = || Vec::from_iter((0..metrics.num_workers()).map(|it| metrics.worker_park_unpark_count(it)));
    let began = std::time::Instant::now();
    while began.elapsed() < TICK {
        let before = counts();
        if before.iter().all(|count| count % 2 == 1)
            && metrics.global_queue_depth() == 0
            && counts() == before
        {
            return true;
        }
        thread::yield_now();
    }
    false
}

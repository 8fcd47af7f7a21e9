//! Every interleaving of small races in the core, up to a bound on preemptions.

mod feeds;
mod in_place;
mod lists;
mod mirrors;
mod queues;
mod schedules;
mod tables;
mod tries;
mod versions;

use loom::thread;
use std::sync::Arc;

fn model(race: impl Fn() + Send + Sync + 'static) {
    model_within(4, race);
}

/// For a race that is too long for the usual bound. `LOOM_MAX_PREEMPTIONS` overrides either.
fn model_within(preemptions: usize, race: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(race);
}

/// Starts `work` on another thread, and returns a function that waits for its result.
fn beside<S: 'static, R: 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> R + 'static,
) -> impl FnOnce() -> R {
    let shared = Arc::clone(shared);
    let thread = thread::spawn(move || work(&shared));
    || thread.join().unwrap()
}

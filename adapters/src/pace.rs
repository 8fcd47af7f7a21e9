//! Keeps large jobs from holding the runtime's thread.

use futures::{
    Stream, StreamExt,
    stream::{self, FuturesUnordered},
};
use std::task::Poll;
use tokio::{
    runtime::Handle,
    task::{self, coop},
};

/// How many objects are copied or freed between two pauses.
pub(crate) const SLICE: usize = 128;

/// Lets the runtime run its other tasks, timers and sockets.
///
/// A bare yield ends at the task's next poll, whatever caused that. In the set it ends only when the runtime wakes it.
pub(crate) async fn pause() {
    FuturesUnordered::from_iter([task::yield_now()]).next().await;
}

/// For a stream in a large set: makes the set yield once the task has spent its budget.
///
/// Tokio's own refusals wake late, so the set would go on to ask every ready stream in vain, after each budget.
pub(crate) fn within_budget<S: Stream + Unpin>(mut inner: S) -> impl Stream<Item = S::Item> {
    stream::poll_fn(move |cx| {
        if coop::has_budget_remaining() {
            return inner.poll_next_unpin(cx);
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

/// Frees `garbage`, on one of Tokio's blocking threads if it may be all that holds many `objects`.
pub(crate) fn discard(garbage: impl Send + 'static, objects: usize) {
    if objects > 8 * SLICE
        && let Ok(runtime) = Handle::try_current()
    {
        runtime.spawn_blocking(move || drop(garbage));
    }
}

/// Counts the objects that a loop handles, and pauses after each slice.
#[derive(Default)]
pub(crate) struct Pace(usize);

impl Pace {
    pub(crate) async fn step(&mut self) {
        self.0 += 1;
        if self.0.is_multiple_of(SLICE) {
            pause().await;
        }
    }
}

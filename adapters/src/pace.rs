//! Keeps large jobs from holding the runtime's thread.

use futures::{
    Stream, StreamExt,
    stream::{self, FuturesUnordered},
};
use kube_lockfree_core::table::{self, RowChange, Staged, Table};
use std::{
    hash::Hash,
    task::Poll,
    time::{Duration, Instant},
};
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

/// Makes `writes` as one commit, and pauses while it prepares a large one.
pub(crate) async fn apply_in_slices<K, V, C>(table: &Table<K, V, C>, writes: Vec<(K, Option<V>)>)
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
    C: From<RowChange<K, V>> + Send + Sync + 'static,
{
    let count = writes.len();
    if count <= table::SLICE {
        return table.apply(writes);
    }
    let mut staged = Staged::new(table, writes);
    while !staged.advance(table) {
        pause().await;
    }
    discard(staged, count);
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

/// How long work of unknown cost, such as a caller's function, goes on between two pauses.
const TIME_SLICE: Duration = Duration::from_millis(2);

/// As [`Pace`], but by the real clock, which runs even where Tokio's is paused.
pub(crate) struct TimeSlice(Instant);

impl TimeSlice {
    pub(crate) fn start() -> Self {
        Self(Instant::now() + TIME_SLICE)
    }

    pub(crate) fn is_over(&self) -> bool {
        Instant::now() >= self.0
    }

    pub(crate) async fn step(&mut self) {
        if self.is_over() {
            pause().await;
            *self = Self::start();
        }
    }
}

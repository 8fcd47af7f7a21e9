//! Tokio as the core's runtime, and ways to keep a large job from holding its thread.

use crate::observe::export;
use futures::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, FuturesUnordered},
};
use kube_lockfree_core::runtime::{Observer, Runtime};
use std::{sync::Arc, task::Poll};
use tokio::{
    runtime::Handle,
    task::{self, coop},
};

/// How many objects are copied or freed between two pauses.
pub(crate) const OBJECTS_BETWEEN_PAUSES: usize = 128;

/// More rows than these are freed on one of Tokio's blocking threads.
pub(crate) const ROWS_FREED_IN_PLACE: usize = 1024;

/// The current Tokio runtime, on which this crate's [`Derived`](crate::Derived) collections run.
#[derive(Debug)]
pub enum Tokio {}

impl Runtime for Tokio {
    fn spawn(task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    /// A bare yield ends at the task's next poll, whatever caused that. In the set it ends only when the runtime has
    /// served its other tasks, timers and sockets, and wakes it.
    async fn pause() {
        FuturesUnordered::from_iter([task::yield_now()]).next().await;
    }

    fn discard(garbage: impl Send + 'static, rows: usize) {
        if rows > ROWS_FREED_IN_PLACE
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(garbage));
        }
    }

    fn observer(name: &Arc<str>) -> Observer {
        export::derived(name)
    }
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

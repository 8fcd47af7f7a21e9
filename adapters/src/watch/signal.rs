//! One watch as its supervisor sees it.

use super::{info::WatchInfo, timer::Timer};
use crate::object::{Arrival, Watchable};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use kube_lockfree_core::{
    Error, WatchId,
    coverage::{Report, Standing},
    ledger::Record,
};
use std::{
    sync::Arc,
    task::{Context, Poll},
};

pub(crate) enum Signal<K: Watchable> {
    /// An error for an object that has no name.
    Record(Result<Record<Arrival<K>>, Error>),
    Report(Report),
    /// A follower of namespaces has added a watch.
    Added(WatchId, Arc<WatchInfo<K>>),
    /// It has no more use for one.
    Removed(WatchId),
}

impl<K: Watchable> Signal<K> {
    /// The work that it may take, in bytes of JSON that would take as much.
    pub(super) fn weight(&self) -> usize {
        const FOR_ANY: usize = 256;
        match self {
            Self::Record(Ok(Record::InitApply(object) | Record::Apply(object) | Record::Delete(object))) => {
                FOR_ANY + object.size()
            }
            Self::Added(..) | Self::Removed(_) => 32 * FOR_ANY,
            _ => FOR_ANY,
        }
    }
}

pub(crate) type Signals<K> = BoxStream<'static, Signal<K>>;

/// What driving a watcher came to.
pub(super) enum Step<K> {
    Record(Result<Record<Arrival<K>>, Error>),
    /// Something else happened, which may have left reports.
    Again,
    End,
}

/// Each report comes after the record that gave rise to it, and before the next.
pub(super) fn signals<K: Watchable>(
    mut standing: Standing,
    mut drive: impl FnMut(&mut Standing, &mut Context<'_>) -> Poll<Step<K>> + Send + 'static,
) -> Signals<K> {
    let mut timer = Timer::default();
    let next = move |cx: &mut Context<'_>| {
        loop {
            if let Some(report) = standing.reports.pop_front() {
                return Poll::Ready(Some(Signal::Report(report)));
            }
            match drive(&mut standing, cx) {
                Poll::Ready(Step::Record(record)) => return Poll::Ready(Some(Signal::Record(record))),
                Poll::Ready(Step::End) => return Poll::Ready(None),
                Poll::Ready(Step::Again) => {}
                Poll::Pending if timer.has_reached(standing.deadline().map(Into::into), cx) => {
                    standing.time_out()
                }
                Poll::Pending => return Poll::Pending,
            }
        }
    };
    stream::poll_fn(next).boxed()
}

//! What a derived collection's task says about it, besides its rows.

use crate::{
    collection::{Probe, RowKey},
    error::{Error, ErrorKind},
    observe::Health,
    watch::{LeftOut, Verdict},
};
use futures::{FutureExt, StreamExt, channel::oneshot, future::BoxFuture};
use kube_lockfree_core::{
    Feed, SnapshotMap,
    derivation::RowId,
    source::{self, Receiver, Sender},
    table::TermSpace,
};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
};

/// Whether the collection can be read as a whole.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Standing {
    /// It stays so.
    pub(super) is_ready: bool,
    /// Some row waits for an input to list.
    pub(super) is_waiting: bool,
    /// Why the source, or an input that it needs, cannot be read as a whole.
    pub(super) lapse: Option<Error>,
    pub(super) stopped: Option<Error>,
}

/// Dropping it answers.
pub(super) type Flush = oneshot::Sender<()>;

pub(super) struct Status<K> {
    pub(super) name: Arc<str>,
    space: TermSpace,
    standing: Feed<Standing, ()>,
    /// The sources too.
    pub(super) inputs: SnapshotMap<TermSpace, Arc<dyn Probe>>,
    pub(super) failures: SnapshotMap<RowId, Error>,
    /// The failures again, under each key that they concern.
    pub(super) doubts: SnapshotMap<K, Error>,
    pub(super) conflicts: SnapshotMap<K, Error>,
    flushes: Sender<Flush>,
    is_abandoned: AtomicBool,
}

impl<K> Status<K> {
    pub(super) fn new(name: &str, space: TermSpace) -> (Self, Receiver<Flush>) {
        let (flushes, requests) = source::channel(name, usize::MAX);
        let (standing, inputs, failures, doubts, conflicts, is_abandoned) = Default::default();
        (
            Self {
                name: name.into(),
                space,
                standing,
                inputs,
                failures,
                doubts,
                conflicts,
                flushes,
                is_abandoned,
            },
            requests,
        )
    }

    pub(super) fn standing(&self) -> Standing {
        self.standing.snapshot()
    }

    pub(super) fn set_standing(&self, standing: Standing) {
        self.standing.update(move |_| Some((standing.clone(), vec![()])));
    }

    pub(super) fn stopped(&self) -> Option<Error> {
        self.standing.read(|standing| standing.stopped.clone())
    }

    /// Says that the last handle is gone, so that the task's end is no fault.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }

    pub(super) fn verdict(&self) -> Verdict {
        self.standing.read(|standing| match standing.stopped.as_ref().or(standing.lapse.as_ref()) {
            Some(error) => Poll::Ready(Err(error.clone())),
            None if standing.is_ready && !standing.is_waiting => Poll::Ready(Ok(LeftOut::new())),
            None => Poll::Pending,
        })
    }

    pub(super) async fn settled(&self) {
        self.until(|| self.verdict().is_ready()).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        let mut changes = None;
        while !holds() {
            // The first event comes at once, so the check is repeated after subscribing.
            changes.get_or_insert_with(|| self.standing.subscribe_with_limit(0)).next().await;
        }
    }
}

impl<K: RowKey> Probe for Status<K> {
    fn name(&self) -> &Arc<str> {
        &self.name
    }

    fn space(&self) -> TermSpace {
        self.space
    }

    fn own_health(&self) -> Health {
        let health = match self.standing() {
            Standing { stopped: Some(error), .. } => Health::Stopped(error),
            Standing { is_ready: true, .. } => Health::Healthy,
            // A cache with no watch is healthy. Any other lapse shows in the health of its input.
            Standing { lapse, .. } => {
                Health::Starting(Vec::from_iter(lapse.filter(|it| it.kind() == ErrorKind::Unwatched)))
            }
        };
        let (failures, conflicts) = (self.failures.snapshot(), self.conflicts.snapshot());
        health.with_errors_of_objects(failures.values().chain(conflicts.values()))
    }

    fn lapse(&self) -> Option<Error> {
        self.standing.read(|standing| standing.lapse.clone())
    }

    fn ready(&self) -> BoxFuture<'_, Result<(), Error>> {
        let has_an_answer = || self.standing.read(|standing| standing.is_ready || standing.stopped.is_some());
        self.until(has_an_answer).map(|()| self.stopped().map_or(Ok(()), Err)).boxed()
    }

    fn inputs(&self) -> Vec<Arc<dyn Probe>> {
        self.inputs.snapshot().values().cloned().collect()
    }

    fn flush(&self) -> BoxFuture<'_, ()> {
        let (flush, is_flushed) = oneshot::channel();
        self.flushes.send(flush).ok();
        is_flushed.map(drop).boxed()
    }
}

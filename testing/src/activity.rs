//! What the operator has done, and what it has yet to do.

use crate::{Reconcile, Request, lock, server::Failure};
use kube_lockfree_core::{
    CauseKind,
    monitor::{Monitor, MonitorSlot, Pending, TaskId},
};
use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};
use tokio::sync::watch;

/// A client's create, update, patch or delete.
///
/// `Display` gives `patch deployments prod/web status`, and a write equals that text. One that has changed nothing ends
/// in ` (unchanged)`, a failed one in its status, such as ` (409)`, and the rest in ` (no answer)`.
#[derive(Clone, derive_more::Debug)]
#[debug("{:?}", self.to_string())]
#[non_exhaustive]
pub struct Write {
    /// What was asked for. A create that was served has the name of its object.
    pub request: Request,
    /// The HTTP status of the answer, if the client got one.
    pub code: Option<u16>,
    /// Whether anything was stored.
    pub has_changed: bool,
}

impl Write {
    pub(crate) fn new(request: &Request, code: Option<u16>, has_changed: bool) -> Self {
        Self { request: request.clone(), code, has_changed }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let request = &self.request;
        match (self.code, self.has_changed) {
            (None, _) => write!(f, "{request} (no answer)"),
            (Some(code @ 300..), _) => write!(f, "{request} ({code})"),
            (_, false) => write!(f, "{request} (unchanged)"),
            (_, true) => write!(f, "{request}"),
        }
    }
}

impl PartialEq<&str> for Write {
    fn eq(&self, text: &&str) -> bool {
        *self.to_string() == **text
    }
}

/// How often something has happened to one object since the operator was last at rest, and the last time.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) count: usize,
    pub(crate) last: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Repetition {
    /// A controller's name, the object, and whether nothing but a requeue has asked for it.
    Reconcile(String, String, bool),
    Write(String),
}

#[derive(Default)]
pub(crate) struct Log {
    pub(crate) requests: Vec<Request>,
    pub(crate) writes: Vec<Write>,
    pub(crate) reconciles: Vec<Reconcile>,
    pub(crate) pending: BTreeMap<TaskId, Pending>,
    pub(crate) tallies: BTreeMap<Repetition, Tally>,
    /// The highest count among those.
    pub(crate) most_repeated: Option<(usize, Repetition)>,
    /// The first that no `settle` has reported.
    pub(crate) unmodelled: Option<String>,
}

impl Log {
    fn count(&mut self, what: Repetition, last: String) {
        let tally = self.tallies.entry(what.clone()).or_default();
        *tally = Tally { count: tally.count + 1, last };
        if self.most_repeated.as_ref().is_none_or(|(most, _)| tally.count > *most) {
            self.most_repeated = Some((tally.count, what));
        }
    }
}

#[derive(Default)]
pub(crate) struct Activity {
    pub(crate) log: Mutex<Log>,
    /// Tells each `settle` to look again.
    pub(crate) changes: watch::Sender<()>,
}

impl Activity {
    fn note(&self, note: impl FnOnce(&mut Log)) {
        note(&mut lock(&self.log));
        self.changes.send_replace(());
    }

    pub(crate) fn note_request(&self, request: &Request) {
        self.note(|log| log.requests.push(request.clone()));
    }

    /// It passes over a read.
    pub(crate) fn note_write(&self, write: Write) {
        if write.request.is_write() {
            self.note(|log| {
                log.count(Repetition::Write(write.request.to_string()), write.to_string());
                log.writes.push(write);
            });
        }
    }

    pub(crate) fn note_failure(&self, failure: &Failure) {
        if failure.is_unmodelled() {
            self.note(|log| _ = log.unmodelled.get_or_insert_with(|| failure.message.clone()));
        }
    }

    /// Counts `request` as pending until `wait` ends or is dropped.
    pub(crate) async fn delay<T>(self: &Arc<Self>, request: &Request, wait: impl Future<Output = T>) -> T {
        let slot = MonitorSlot::default();
        slot.fill(Arc::clone(self) as _);
        let mut reporter = slot.reporter();
        reporter.report(|| Some(Pending::Server(format!("the request to {request} has no answer"))));
        wait.await
    }
}

impl Monitor for Activity {
    fn on_pending(&self, task: TaskId, pending: Option<Pending>) {
        self.note(|log| match pending {
            Some(pending) => _ = log.pending.insert(task, pending),
            None => _ = log.pending.remove(&task),
        });
    }

    fn on_reconcile(&self, reconcile: Reconcile) {
        let is_requeue = reconcile.causes.named().iter().all(|cause| cause.kind() == CauseKind::Requeue);
        let what =
            Repetition::Reconcile(reconcile.controller.to_string(), reconcile.object.to_string(), is_requeue);
        self.note(|log| {
            log.count(what, reconcile.to_string());
            log.reconciles.push(reconcile);
        });
    }
}

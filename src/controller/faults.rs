//! What is wrong with a controller's objects, for its log and its health.

use crate::{Error, ErrorKind, Health, ObjectKey};
use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

/// A reconcile, or a wait for writes, that has lasted this long is reported.
const LONGEST_UNREPORTED: Duration = Duration::from_secs(30);

/// How a reconcile ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It succeeded.
    Success,
    /// It succeeded, and asked for another.
    Requeue,
    /// It returned an error.
    Error,
    /// It panicked.
    Panic,
    /// It passed its timeout.
    Timeout,
}

type Errors = BTreeMap<ObjectKey, Error>;

#[derive(Default)]
pub(super) struct Faults {
    name: Arc<str>,
    hung: Errors,
    awaiting_writes: Errors,
    /// The objects whose last reconcile panicked or timed out.
    aborted: Errors,
    has_changed: bool,
}

impl Faults {
    pub(super) fn new(name: &Arc<str>) -> Self {
        Self { name: Arc::clone(name), ..Self::default() }
    }

    pub(super) fn hung(&self) -> usize {
        self.hung.len()
    }

    /// `running` and `held` give the time since which each object runs, or waits for its writes.
    pub(super) fn look_for_overdue<'a>(
        &mut self,
        running: impl Iterator<Item = (&'a ObjectKey, Duration)>,
        held: impl Iterator<Item = (&'a ObjectKey, Duration)>,
        now: Duration,
    ) {
        let is_overdue = |(_, since): &(&ObjectKey, Duration)| now - *since >= LONGEST_UNREPORTED;
        for (object, _) in running.filter(is_overdue) {
            if !self.hung.contains_key(object) {
                let error = self.report(ErrorKind::Hung, object, "has been running for over 30 s");
                self.hung.insert(object.clone(), error);
            }
        }
        for (object, _) in held.filter(is_overdue) {
            if !self.awaiting_writes.contains_key(object) {
                let predicate = "has waited for over 30 s for a cache to show its last writes";
                let error = self.report(ErrorKind::WriteNotSeen, object, predicate);
                self.awaiting_writes.insert(object.clone(), error);
            }
        }
    }

    pub(super) fn on_release(&mut self, object: &ObjectKey) {
        self.has_changed |= self.awaiting_writes.remove(object).is_some();
    }

    pub(super) fn on_end(&mut self, object: &ObjectKey, outcome: Outcome) {
        self.has_changed |= self.hung.remove(object).is_some() | self.aborted.remove(object).is_some();
        let error = match outcome {
            Outcome::Panic => self.report(ErrorKind::Panicked, object, "panicked"),
            Outcome::Timeout => self.report(ErrorKind::TimedOut, object, "timed out"),
            Outcome::Success | Outcome::Requeue | Outcome::Error => return,
        };
        self.aborted.insert(object.clone(), error);
    }

    /// For an object that is gone. A reconcile that it has stays hung.
    pub(super) fn forget(&mut self, object: &ObjectKey) {
        self.has_changed |=
            self.awaiting_writes.remove(object).is_some() | self.aborted.remove(object).is_some();
    }

    /// `None` if it is as before. No other reconcile can run once `most_hung` are.
    pub(super) fn new_health(&mut self, most_hung: usize) -> Option<Health> {
        mem::take(&mut self.has_changed).then(|| {
            let health = if self.hung() >= most_hung { Health::Stale(Vec::new()) } else { Health::Healthy };
            let errors = self.hung.values().chain(self.awaiting_writes.values()).chain(self.aborted.values());
            health.with_errors_of_objects(errors)
        })
    }

    fn report(&mut self, kind: ErrorKind, object: &ObjectKey, predicate: &str) -> Error {
        let message = format!("the reconcile of {:?} {predicate}", object.to_string());
        let error = Error::new(kind, &self.name, message).about(Some(object));
        tracing::warn!(source = %self.name, %error, "object not reconciled");
        self.has_changed = true;
        error
    }
}

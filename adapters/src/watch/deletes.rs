//! Several deletes can share one version, and a watch that resumes from it skips those that had yet to come.
//!
//! Nothing marks the last of them. So while the latest event is a delete, a watch resumes one version
//! earlier, and drops what it has passed on already.

use kube_lockfree_core::{ObjectKey, ledger::Incoming};
use kube_runtime::watcher::Event;
use std::collections::HashSet;

/// The deletes that a watch has had at its latest version.
#[derive(Default)]
pub(super) struct TrailingDeletes {
    version: String,
    /// Keys and UIDs.
    deleted: HashSet<(ObjectKey, String)>,
    is_replaying: bool,
}

impl TrailingDeletes {
    pub(super) fn is_empty(&self) -> bool {
        self.deleted.is_empty()
    }

    /// Prepares for the watch to be reopened, and gives the version to resume from. If there are deletes and it gives none,
    /// only a list can make sure of them.
    pub(super) fn resume(&mut self) -> Option<u64> {
        // "0" is no version, but asks for any.
        let version: Option<u64> =
            self.version.parse().ok().filter(|version| *version > 1 && !self.is_empty());
        self.is_replaying = version.is_some();
        Some(version? - 1)
    }

    /// Takes note of an event, and says whether to pass it on.
    pub(super) fn admit(&mut self, event: &Event<impl Incoming>) -> bool {
        let (Event::Apply(object) | Event::Delete(object)) = event else { return true };
        let (identity, is_delete) = (object.identity(), matches!(event, Event::Delete(_)));
        if !self.is_empty() && identity.version != self.version {
            (self.deleted, self.is_replaying) = Default::default();
        }
        let subject = || (object.key().into(), identity.uid.to_owned());
        if self.is_replaying && self.deleted.contains(&subject()) {
            return false;
        }
        if is_delete {
            identity.version.clone_into(&mut self.version);
            self.deleted.insert(subject());
        }
        true
    }
}

//! Sizes and counters.

use kube_lockfree_core::{Error, Feed, ResourceVersion};
use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

/// The sizes and counters of a [`Cache`](crate::Cache) or of [`DynamicWatches`](crate::DynamicWatches).
/// Each is read on its own, so they may be moments apart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Objects known now.
    pub objects: usize,
    /// Of those, the ones that an [`OnDemandCache`](crate::OnDemandCache) holds whole. `None` for anything else.
    pub held: Option<usize>,
    /// Requests for whole objects that an on-demand cache has sent.
    pub fetches: u64,
    /// Objects that do not deserialize now. Those that never did are not among a cache's `objects`.
    pub undecodable: usize,
    /// Watches running now.
    pub watches: usize,
    /// Objects received, in events and in lists.
    pub events: u64,
    /// Of those, the ones dropped as repeated or late.
    pub duplicates: u64,
    /// Lists completed, not counting each watch's first.
    pub relists: u64,
    /// Errors reported.
    pub errors: u64,
    /// Changes that the slowest subscriber or controller has yet to collect.
    pub subscriber_lag: usize,
    /// When the server last accepted a watch, sent anything on one, completed a list or answered a rewind check.
    pub last_contact: Option<SystemTime>,
    /// Since when some watch has not been known to be current. `None` while all have listed and work.
    pub stale_since: Option<SystemTime>,
    /// The latest error, even if its watch has recovered since.
    pub last_error: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Counters {
    events: AtomicU64,
    duplicates: AtomicU64,
    relists: AtomicU64,
    errors: AtomicU64,
    pub(crate) fetches: AtomicU64,
    /// Milliseconds since the Unix epoch, or zero for never.
    last_contact: AtomicU64,
    last_error: Feed<Option<Error>, ()>,
    /// The highest numeric version of any object since the last rewind, or zero.
    newest_version: AtomicU64,
}

impl Counters {
    pub(crate) fn count_event(&self, is_duplicate: bool) {
        self.events.fetch_add(1, Relaxed);
        self.duplicates.fetch_add(is_duplicate.into(), Relaxed);
        self.note_contact();
    }

    pub(crate) fn count_list(&self, is_first: bool) {
        self.relists.fetch_add((!is_first).into(), Relaxed);
        self.note_contact();
    }

    pub(crate) fn count_error(&self, error: &Error) {
        let error = error.clone();
        self.last_error.update(move |_| Some((Some(error.clone()), Vec::new())));
        self.errors.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_version(&self, version: &str) {
        self.newest_version.fetch_max(version.parse().unwrap_or(0), Relaxed);
    }

    pub(crate) fn forget_versions(&self) {
        self.newest_version.store(0, Relaxed);
    }

    pub(crate) fn newest_version(&self) -> Option<ResourceVersion> {
        Some(self.newest_version.load(Relaxed)).filter(|version| *version > 0).map(Into::into)
    }

    pub(crate) fn note_contact(&self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.last_contact.store(now.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    pub(crate) fn stats(&self) -> Stats {
        let last_contact = Some(self.last_contact.load(Relaxed)).filter(|millis| *millis > 0);
        Stats {
            events: self.events.load(Relaxed),
            duplicates: self.duplicates.load(Relaxed),
            relists: self.relists.load(Relaxed),
            errors: self.errors.load(Relaxed),
            fetches: self.fetches.load(Relaxed),
            last_contact: last_contact.map(|millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis)),
            last_error: self.last_error.snapshot(),
            ..Stats::default()
        }
    }
}

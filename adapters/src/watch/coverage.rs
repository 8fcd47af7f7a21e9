//! The current [`WatchSet`], which a supervisor edits and anybody can wait on.

use super::{
    info::{WatchId, WatchInfo},
    watch_set::{LeftOut, Readers, Verdict, WatchSet},
};
use crate::{error::Error, object::Watchable, observe::Health};
use futures::StreamExt;
use kube_lockfree_core::{Feed, MapSnapshot};
use std::{sync::Arc, task::Poll, time::SystemTime};

/// The methods that return readers name those that must now run again.
pub(crate) struct Coverage<K: Watchable> {
    name: Arc<str>,
    /// Its own feed, so that waiting for readiness queues no object changes.
    set: Feed<WatchSet<K>, ()>,
}

impl<K: Watchable> Coverage<K> {
    pub(super) fn new(name: &Arc<str>) -> Self {
        Self { name: Arc::clone(name), set: Feed::new(WatchSet::new()) }
    }

    pub(super) fn add(&self, info: Arc<WatchInfo<K>>) -> WatchId {
        let (id, now) = (WatchId::unique(), SystemTime::now());
        self.edit(move |set| set.add(id, &info, now));
        id
    }

    pub(super) fn remove(&self, id: WatchId) -> Vec<Readers> {
        self.change(id, move |set| set.remove(id))
    }

    pub(super) fn mark_working(&self, id: WatchId) -> Vec<Readers> {
        if self.set.read(|set| set.unlisted.contains_key(&id) || set.lapsed.contains_key(&id)) {
            return self.change(id, move |set| set.mark_working(id));
        }
        self.edit(move |set| set.mark_working(id));
        Vec::new()
    }

    /// As [`Self::mark_working`], for a first list alone.
    pub(super) fn mark_listed(&self, id: WatchId) -> Vec<Readers> {
        if self.set.read(|set| set.unlisted.contains_key(&id)) { self.mark_working(id) } else { Vec::new() }
    }

    pub(super) fn mark_absent(&self, id: WatchId) -> Vec<Readers> {
        self.change(id, move |set| {
            set.mark_working(id);
            set.absent.insert(id);
        })
    }

    pub(super) fn mark_present(&self, id: WatchId) {
        self.edit(move |set| _ = set.absent.remove(&id));
    }

    /// Whether some watch has found its optional kind absent.
    pub(crate) fn is_absent(&self) -> bool {
        self.set.read(|set| !set.absent.is_empty())
    }

    pub(super) fn mark_failing(&self, id: WatchId, error: Error, since: SystemTime) {
        self.edit(move |set| {
            let since = set.failing.get(&id).map_or(since, |(_, earlier)| *earlier);
            set.failing.insert(id, (error.clone(), since));
        });
    }

    pub(super) fn mark_lapsed(&self, id: WatchId, error: Error) -> Vec<Readers> {
        self.change(id, move |set| set.mark_lapsed(id, error.clone()))
    }

    pub(crate) fn mark_stopped(&self, error: Error) {
        let now = SystemTime::now();
        self.edit(move |set| set.stopped = Some((error.clone(), now)));
        self.watches().values().for_each(|watch| watch.settled.notify_waiters());
    }

    fn change(&self, id: WatchId, edit: impl Fn(&mut WatchSet<K>) + Send + Sync + 'static) -> Vec<Readers> {
        let before = self.set.snapshot();
        self.edit(edit);
        before.watches.get(&id).iter().for_each(|watch| watch.settled.notify_waiters());
        self.set.read(|set| set.outdated_readers(&before, id, &self.name))
    }

    fn edit(&self, edit: impl Fn(&mut WatchSet<K>) + Send + Sync + 'static) {
        self.set.update(move |set| {
            let mut next = set.clone();
            edit(&mut next);
            Some((next, vec![()]))
        });
    }

    pub(crate) fn watches(&self) -> MapSnapshot<WatchId, Arc<WatchInfo<K>>> {
        self.set.read(|set| set.watches.clone())
    }

    /// The watches that may bring objects of `namespace`.
    pub(crate) fn covering(&self, namespace: &str) -> Vec<(WatchId, Arc<WatchInfo<K>>)> {
        self.set.read(|set| {
            set.covering(namespace).filter_map(|id| Some((*id, Arc::clone(set.watches.get(id)?)))).collect()
        })
    }

    /// The cluster-wide watches that bring no objects of `namespace`.
    pub(crate) fn excluding(&self, namespace: &str) -> Vec<WatchId> {
        self.set.read(|set| set.excluding(namespace).copied().collect())
    }

    pub(crate) fn health(&self) -> Health {
        self.set.snapshot().health(&self.name)
    }

    pub(super) fn stale_since(&self) -> Option<SystemTime> {
        self.set.read(WatchSet::stale_since)
    }

    pub(crate) async fn ready(&self) -> Result<(), Error> {
        let mut changes = None;
        loop {
            if let Poll::Ready(outcome) = self.set.read(WatchSet::readiness) {
                return outcome;
            }
            // The first event comes at once, so the check is repeated after subscribing.
            changes.get_or_insert_with(|| self.set.subscribe_with_limit(0)).next().await;
        }
    }

    pub(crate) fn verdict_now(&self, namespace: Option<&str>) -> Verdict {
        self.set.read(|set| set.verdict(&self.name, namespace))
    }

    /// It waits for one watch at a time, so that the lists of other namespaces do not wake it.
    pub(crate) async fn verdict(&self, namespace: Option<&str>) -> Result<LeftOut, Error> {
        loop {
            if let Poll::Ready(verdict) = self.verdict_now(namespace) {
                return verdict;
            }
            let awaited = || self.set.read(|set| set.awaited(namespace).cloned());
            let Some(watch) = awaited() else { continue };
            let settled = watch.settled.notified();
            if awaited().is_some_and(|still| Arc::ptr_eq(&still, &watch)) {
                settled.await;
            }
        }
    }
}

//! A set of watches at one instant, and what follows from it: readiness, health, and whether a read is safe.

use super::info::{WatchId, WatchInfo};
use crate::{
    error::{Error, ErrorKind},
    object::Watchable,
    observe::Health,
};
use kube_lockfree_core::{MapSnapshot, SetSnapshot};
use std::{collections::HashSet, sync::Arc, task::Poll, time::SystemTime};

/// Whether a tracked read can be answered. If so, it must leave out these namespaces, which are refused.
pub(crate) type Verdict = Poll<Result<HashSet<String>, Error>>;

/// The readers of a cache whose last read was answered, or else failed.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Readers<Namespace = Arc<str>> {
    /// `None` for those that read across namespaces.
    In {
        namespace: Option<Namespace>,
        were_answered: bool,
    },
    Anywhere {
        were_answered: bool,
    },
}

#[derive(Clone)]
pub(super) struct WatchSet<K: Watchable> {
    pub(super) watches: MapSnapshot<WatchId, Arc<WatchInfo<K>>>,
    in_namespace: MapSnapshot<Arc<str>, SetSnapshot<WatchId>>,
    cluster_wide: SetSnapshot<WatchId>,
    /// With when each was added.
    pub(super) unlisted: MapSnapshot<WatchId, SystemTime>,
    /// With when each was last known to be current.
    pub(super) failing: MapSnapshot<WatchId, (Error, SystemTime)>,
    /// See `standing.rs`.
    pub(super) lapsed: MapSnapshot<WatchId, Error>,
    pub(super) stopped: Option<(Error, SystemTime)>,
}

impl<K: Watchable> WatchSet<K> {
    pub(super) fn new() -> Self {
        let (watches, in_namespace, cluster_wide, unlisted, failing, lapsed, stopped) = Default::default();
        Self { watches, in_namespace, cluster_wide, unlisted, failing, lapsed, stopped }
    }

    pub(super) fn add(&mut self, id: WatchId, info: &Arc<WatchInfo<K>>, now: SystemTime) {
        self.watches.insert(id, Arc::clone(info));
        self.unlisted.insert(id, now);
        self.edit_peers(info, |peers| peers.insert(id));
    }

    pub(super) fn remove(&mut self, id: WatchId) {
        if let Some(info) = self.watches.get(&id).cloned() {
            self.edit_peers(&info, |peers| peers.remove(&id));
        }
        self.watches.remove(&id);
        self.mark_working(id);
    }

    pub(super) fn mark_working(&mut self, id: WatchId) {
        self.unlisted.remove(&id);
        self.failing.remove(&id);
        self.lapsed.remove(&id);
    }

    fn edit_peers(&mut self, info: &WatchInfo<K>, edit: impl FnOnce(&mut SetSnapshot<WatchId>) -> bool) {
        let Some(namespace) = info.namespace() else {
            edit(&mut self.cluster_wide);
            return;
        };
        let mut peers = self.in_namespace.get(namespace).cloned().unwrap_or_default();
        edit(&mut peers);
        if peers.is_empty() {
            self.in_namespace.remove(namespace);
        } else {
            self.in_namespace.insert(namespace.into(), peers);
        }
    }

    /// Ready once each watch has listed or is refused, unless all are refused.
    pub(super) fn readiness(&self) -> Poll<Result<(), Error>> {
        let is_refused = |id: &WatchId| self.lapsed.get(id).is_some_and(Error::is_refusal);
        let has_any_listed = self.unlisted.len() < self.watches.len() || self.watches.is_empty();
        match &self.stopped {
            Some((error, _)) => Poll::Ready(Err(error.clone())),
            None if has_any_listed && self.unlisted.keys().all(is_refused) => Poll::Ready(Ok(())),
            None => Poll::Pending,
        }
    }

    pub(super) fn health(&self) -> Health {
        let mut errors = Vec::from_iter(self.failing.values().map(|(error, _)| error.clone()));
        errors.sort_by(|a, b| a.origin().cmp(b.origin()));
        match self.readiness() {
            Poll::Ready(Err(error)) => Health::Stopped(error),
            Poll::Pending => Health::Starting(errors),
            _ if errors.is_empty() => Health::Healthy,
            _ if errors.len() < self.watches.len() => Health::Degraded(errors),
            _ => Health::Stale(errors),
        }
    }

    pub(super) fn stale_since(&self) -> Option<SystemTime> {
        let failures = self.failing.values().chain(&self.stopped).map(|(_, since)| since);
        failures.chain(self.unlisted.values()).min().copied()
    }

    /// For a read in `namespace`, or for `None` across all of them.
    pub(super) fn verdict(&self, cache: &Arc<str>, namespace: Option<&str>) -> Verdict {
        if let Some((error, _)) = &self.stopped {
            return Poll::Ready(Err(error.clone()));
        }
        let unwatched = |message: String| Poll::Ready(Err(Error::new(ErrorKind::Unwatched, cache, message)));
        let Some(namespace) = namespace else {
            if self.watches.is_empty() {
                return unwatched("it has no watch".into());
            }
            let lapsed_since_listing = self.lapsed.keys().filter(|id| !self.unlisted.contains_key(*id));
            return self.judge(self.unlisted.keys().chain(lapsed_since_listing), self.watches.len(), true);
        };
        let covering = || {
            let nearby = self.in_namespace.get(namespace).into_iter().flatten().chain(&self.cluster_wide);
            nearby.filter(|id| self.watches.get(*id).is_some_and(|watch| watch.covers(namespace)))
        };
        match covering().count() {
            0 => unwatched(format!("no watch covers the namespace {namespace:?}")),
            count => self.judge(covering(), count, false),
        }
    }

    /// Judges a read that `count` watches serve. All but `suspects` are known to work.
    fn judge<'a>(
        &self,
        suspects: impl Iterator<Item = &'a WatchId>,
        mut count: usize,
        spans_namespaces: bool,
    ) -> Verdict {
        let mut left_out: HashSet<String> = HashSet::new();
        for id in suspects {
            let is_unlisted = self.unlisted.contains_key(id);
            let Some(error) = self.lapsed.get(id) else {
                if is_unlisted {
                    return Poll::Pending;
                }
                continue;
            };
            // A watch that has listed leaves outdated objects behind, so its namespace cannot be used at all.
            let namespace = self.watches.get(id).and_then(|watch| watch.namespace());
            let spoiled = namespace.filter(|_| !is_unlisted && spans_namespaces);
            count -= 1;
            if count == 0 || !error.is_refusal() || !(is_unlisted || spoiled.is_some()) {
                return Poll::Ready(Err(error.clone()));
            }
            left_out.extend(spoiled.map(String::from));
        }
        Poll::Ready(Ok(left_out))
    }

    /// The readers whose last read would go otherwise, now that watch `id` is no longer as it was `before`.
    pub(super) fn outdated_readers(&self, before: &Self, id: WatchId, cache: &Arc<str>) -> Vec<Readers> {
        let Some(info) = before.watches.get(&id) else { return Vec::new() };
        let lapse = |set: &Self| set.lapsed.get(&id).map(Error::kind);
        let mut readers: Vec<Readers> = Vec::new();
        for namespace in info.namespace().map(Some).into_iter().chain([None]) {
            let mut wake = |were_answered| {
                readers.push(Readers::In { namespace: namespace.map(Into::into), were_answered })
            };
            let Poll::Ready(verdict) = self.verdict(cache, namespace) else { continue };
            wake(verdict.is_err());
            if namespace.is_some() && verdict.is_err() && lapse(self) != lapse(before) {
                // They would now get another error.
                wake(false);
            }
        }
        if lapse(self) != lapse(before) && !before.unlisted.contains_key(&id) {
            // Its namespace is now left out, or no longer.
            readers.push(Readers::In { namespace: None, were_answered: true });
        }
        if info.namespace().is_none() {
            let is_whole =
                |id: &&WatchId| self.watches.get(*id).is_some_and(|it| it.excluded_namespaces().count() == 0);
            let works = |id: &WatchId| !self.lapsed.contains_key(id) && !self.unlisted.contains_key(id);
            let has_spoiled_all = self.lapsed.contains_key(&id) && !self.unlisted.contains_key(&id);
            let has_only_listed =
                before.unlisted.contains_key(&id) && self.watches.contains_key(&id) && works(&id);
            readers.push(Readers::Anywhere { were_answered: false });
            if has_spoiled_all || !(has_only_listed || self.cluster_wide.iter().filter(is_whole).any(works)) {
                readers.push(Readers::Anywhere { were_answered: true });
            }
        }
        readers
    }
}

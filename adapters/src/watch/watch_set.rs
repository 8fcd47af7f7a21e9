//! A set of watches at one instant, and what follows from it: readiness, health, and whether a read is safe.

use super::info::{WatchId, WatchInfo};
use crate::{
    error::{Error, ErrorKind},
    object::Watchable,
    observe::Health,
};
use kube_lockfree_core::{MapSnapshot, SetSnapshot};
use std::{sync::Arc, task::Poll, time::SystemTime};

/// The refused namespaces, each with its number of refused watches.
pub(crate) type LeftOut = MapSnapshot<Arc<str>, usize>;

/// Whether a tracked read can be answered. If so, it must leave some namespaces out.
pub(crate) type Verdict = Poll<Result<LeftOut, Error>>;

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

impl Readers {
    pub(crate) const ALL: [Self; 2] =
        [Self::Anywhere { were_answered: true }, Self::Anywhere { were_answered: false }];
}

#[derive(Clone)]
pub(super) struct WatchSet<K: Watchable> {
    pub(super) watches: MapSnapshot<WatchId, Arc<WatchInfo<K>>>,
    in_namespace: MapSnapshot<Arc<str>, SetSnapshot<WatchId>>,
    cluster_wide: SetSnapshot<WatchId>,
    /// The cluster-wide ones that leave no namespace out.
    covering_all: SetSnapshot<WatchId>,
    followers: SetSnapshot<WatchId>,
    pub(super) absent: SetSnapshot<WatchId>,
    /// With when each was added.
    pub(super) unlisted: MapSnapshot<WatchId, SystemTime>,
    /// With when each was last known to be current.
    pub(super) failing: MapSnapshot<WatchId, (Error, SystemTime)>,
    /// See `standing.rs`.
    pub(super) lapsed: MapSnapshot<WatchId, Error>,
    pub(super) stopped: Option<(Error, SystemTime)>,
    summary: Summary,
}

/// What follows from the unlisted and the lapsed watches, so that no question has to go through them.
#[derive(Clone, Default)]
struct Summary {
    /// Unlisted, and not lapsed.
    awaited: SetSnapshot<WatchId>,
    refused_before_listing: usize,
    /// Those that fail every read across namespaces.
    blocking: MapSnapshot<WatchId, Error>,
    left_out: LeftOut,
}

impl<K: Watchable> WatchSet<K> {
    pub(super) fn new() -> Self {
        let (watches, in_namespace, cluster_wide, followers, absent) = Default::default();
        let (unlisted, failing, lapsed, stopped, summary) = Default::default();
        Self {
            watches,
            in_namespace,
            cluster_wide,
            covering_all: SetSnapshot::default(),
            followers,
            absent,
            unlisted,
            failing,
            lapsed,
            stopped,
            summary,
        }
    }

    pub(super) fn add(&mut self, id: WatchId, info: &Arc<WatchInfo<K>>, now: SystemTime) {
        self.watches.insert(id, Arc::clone(info));
        self.unlisted.insert(id, now);
        self.tally(id, 1);
        self.edit_peers(info, |peers| peers.insert(id));
        if self.cluster_wide.contains(&id) && info.excluded_namespaces().next().is_none() {
            self.covering_all.insert(id);
        }
    }

    pub(super) fn remove(&mut self, id: WatchId) {
        self.mark_working(id);
        if let Some(info) = self.watches.get(&id).cloned() {
            self.edit_peers(&info, |peers| peers.remove(&id));
        }
        self.covering_all.remove(&id);
        self.absent.remove(&id);
        self.watches.remove(&id);
    }

    pub(super) fn mark_working(&mut self, id: WatchId) {
        self.tally(id, -1);
        self.unlisted.remove(&id);
        self.failing.remove(&id);
        self.lapsed.remove(&id);
    }

    pub(super) fn mark_lapsed(&mut self, id: WatchId, error: Error) {
        self.tally(id, -1);
        self.lapsed.insert(id, error);
        self.tally(id, 1);
    }

    /// Adds a watch to the summary as it stands, or for -1 takes it out.
    fn tally(&mut self, id: WatchId, step: isize) {
        let Summary { awaited, refused_before_listing, blocking, left_out } = &mut self.summary;
        let namespace = self.watches.get(&id).and_then(|watch| watch.namespace());
        match (self.lapsed.get(&id), self.unlisted.contains_key(&id), namespace) {
            (None, false, _) => {}
            (None, true, _) => _ = if step > 0 { awaited.insert(id) } else { awaited.remove(&id) },
            (Some(error), true, _) if error.is_refusal() => {
                *refused_before_listing = refused_before_listing.saturating_add_signed(step);
            }
            // A watch that has listed leaves outdated objects behind, so its namespace cannot be used at all.
            (Some(error), false, Some(namespace)) if error.is_refusal() => {
                match left_out.get(namespace).unwrap_or(&0).saturating_add_signed(step) {
                    0 => left_out.remove(namespace),
                    count => left_out.insert(namespace.into(), count),
                };
            }
            (Some(error), ..) => {
                _ = if step > 0 { blocking.insert(id, error.clone()) } else { blocking.remove(&id) }
            }
        }
    }

    fn edit_peers(&mut self, info: &WatchInfo<K>, edit: impl FnOnce(&mut SetSnapshot<WatchId>) -> bool) {
        let Some(namespace) = info.namespace() else {
            edit(if info.is_follower { &mut self.followers } else { &mut self.cluster_wide });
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

    /// Whether `some` holds every watch of objects. While there is none, that is asked of the followers.
    fn has_all<V>(&self, some: &MapSnapshot<WatchId, V>) -> bool {
        let followers = self.followers.iter().filter(|id| some.contains_key(*id)).count();
        match self.watches.len() - self.followers.len() {
            0 => followers > 0 && followers == self.followers.len(),
            of_objects => some.len() - followers == of_objects,
        }
    }

    /// Ready once each watch has listed or is refused, unless all are refused.
    pub(super) fn readiness(&self) -> Poll<Result<(), Error>> {
        let has_any_listed = !self.has_all(&self.unlisted);
        match &self.stopped {
            Some((error, _)) => Poll::Ready(Err(error.clone())),
            None if has_any_listed && self.unlisted.len() == self.summary.refused_before_listing => {
                Poll::Ready(Ok(()))
            }
            None => Poll::Pending,
        }
    }

    pub(super) fn health(&self, cache: &str) -> Health {
        let mut errors = Vec::from_iter(self.failing.values().map(|(error, _)| error.clone()));
        errors.sort_by(|a, b| a.origin().cmp(b.origin()));
        match self.readiness() {
            Poll::Ready(Err(error)) => Health::Stopped(error),
            Poll::Pending => Health::Starting(errors),
            _ if errors.is_empty() && self.absent.is_empty() => Health::Healthy,
            _ if errors.is_empty() => Health::Absent(vec![cache.into()]),
            _ if self.has_all(&self.failing) => Health::Stale(errors),
            _ => Health::Degraded(errors),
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
        // Each tracked read asks twice, so the usual case needs no lookup.
        if !self.covering_all.is_empty() && self.lapsed.is_empty() && self.unlisted.is_empty() {
            return Poll::Ready(Ok(LeftOut::new()));
        }
        let unwatched = |message: String| Poll::Ready(Err(Error::new(ErrorKind::Unwatched, cache, message)));
        let Some(namespace) = namespace else {
            if self.watches.is_empty() {
                return unwatched("it has no watch".into());
            }
            let are_all_lapsed = self.has_all(&self.lapsed);
            return match if are_all_lapsed { &self.lapsed } else { &self.summary.blocking }.values().next() {
                Some(error) => Poll::Ready(Err(error.clone())),
                None if self.summary.awaited.is_empty() => Poll::Ready(Ok(self.summary.left_out.clone())),
                None => Poll::Pending,
            };
        };
        if self.awaited_follower().is_some() {
            return Poll::Pending;
        }
        let (mut is_served, mut refusal) = (false, self.followers.iter().find_map(|id| self.lapsed.get(id)));
        for id in self.covering(namespace) {
            match (self.lapsed.get(id), self.unlisted.contains_key(id)) {
                (None, true) => return Poll::Pending,
                (None, false) => is_served = true,
                (Some(error), true) if error.is_refusal() => refusal = Some(error),
                (Some(error), _) => return Poll::Ready(Err(error.clone())),
            }
            if self.lapsed.is_empty() && self.unlisted.is_empty() {
                break;
            }
        }
        match refusal {
            _ if is_served => Poll::Ready(Ok(LeftOut::new())),
            Some(error) => Poll::Ready(Err(error.clone())),
            None => unwatched(format!("no watch covers the namespace {namespace:?}")),
        }
    }

    pub(super) fn covering(&self, namespace: &str) -> impl Iterator<Item = &WatchId> {
        let nearby = self.in_namespace.get(namespace).into_iter().flatten().chain(&self.cluster_wide);
        nearby.filter(move |id| self.watches.get(*id).is_some_and(|watch| watch.covers(namespace)))
    }

    /// The cluster-wide watches whose field selectors leave `namespace` out.
    pub(super) fn excluding(&self, namespace: &str) -> impl Iterator<Item = &WatchId> {
        self.cluster_wide
            .iter()
            .filter(move |id| self.watches.get(*id).is_some_and(|it| !it.covers(namespace)))
    }

    /// It may yet add a watch of any namespace.
    fn awaited_follower(&self) -> Option<&WatchId> {
        self.followers.iter().find(|id| self.summary.awaited.contains(*id))
    }

    /// A watch whose first list keeps the verdict pending.
    pub(super) fn awaited(&self, namespace: Option<&str>) -> Option<&Arc<WatchInfo<K>>> {
        let id = match namespace {
            Some(namespace) => {
                let watch = || self.covering(namespace).find(|id| self.summary.awaited.contains(*id));
                self.awaited_follower().or_else(watch)
            }
            None => self.summary.awaited.iter().next(),
        };
        self.watches.get(id?).filter(|_| self.stopped.is_none())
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
            // One that never lists neither mends a failed read nor spoils an answered one, unless it times out.
            let blocks = |set: &Self| set.summary.blocking.contains_key(&id);
            if has_only_listed || blocks(before) || self.watches.len() == 1 && self.lapsed.contains_key(&id) {
                readers.push(Readers::Anywhere { were_answered: false });
            }
            let was_relied_on = !before.unlisted.contains_key(&id) || blocks(self);
            if has_spoiled_all || was_relied_on && !self.cluster_wide.iter().filter(is_whole).any(works) {
                readers.push(Readers::Anywhere { were_answered: true });
            }
        }
        readers
    }
}

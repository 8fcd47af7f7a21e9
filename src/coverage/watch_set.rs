//! One table's watches at one instant, and what follows from them.

use super::{
    gaps::{Gaps, Readers, Reliance},
    watch::{Extent, WatchChange, WatchId},
};
use crate::{Error, ErrorKind, Health, MapSnapshot, SetSnapshot, latch::Latch};
use std::{sync::Arc, time::SystemTime};

#[derive(Clone, Default)]
pub(super) struct WatchSet {
    /// That of the table.
    pub(super) name: Arc<str>,
    watches: MapSnapshot<WatchId, Arc<Extent>>,
    in_namespace: MapSnapshot<Arc<str>, SetSnapshot<WatchId>>,
    pub(super) cluster_wide: SetSnapshot<WatchId>,
    /// How many of those leave no namespace out.
    covering_all: usize,
    followers: SetSnapshot<WatchId>,
    pub(super) absent: SetSnapshot<WatchId>,
    /// With when each was added.
    unlisted: MapSnapshot<WatchId, SystemTime>,
    /// Unlisted and not lapsed, each with the error that reads wait on.
    pub(super) awaited: MapSnapshot<WatchId, Error>,
    /// With when each was last known to be current.
    failing: MapSnapshot<WatchId, (Error, SystemTime)>,
    pub(super) lapsed: MapSnapshot<WatchId, Error>,
    /// Whether it has ever been settled while it had a watch.
    has_been_ready: bool,
}

impl WatchSet {
    pub(super) fn named(name: &Arc<str>) -> Self {
        Self { name: Arc::clone(name), ..Self::default() }
    }

    pub(super) fn apply(&mut self, id: WatchId, change: &WatchChange) {
        match change {
            WatchChange::Added(name, extent) => {
                self.watches.insert(id, Arc::clone(extent));
                self.unlisted.insert(id, SystemTime::now());
                self.awaited.insert(id, Error::unlisted(name, Some(Latch::default())));
                self.covering_all += usize::from(extent.covers(None));
                self.edit_peers(extent, |peers| peers.insert(id));
            }
            _ if !self.watches.contains_key(&id) => {}
            WatchChange::Listed if !self.unlisted.contains_key(&id) => {}
            WatchChange::Listed | WatchChange::Working => self.mark_working(id),
            WatchChange::Absent => {
                self.mark_working(id);
                self.absent.insert(id);
            }
            WatchChange::Present => _ = self.absent.remove(&id),
            WatchChange::Failing(error, since) => {
                let since = self.failing.get(&id).map_or(*since, |(_, earlier)| *earlier);
                self.failing.insert(id, (error.clone(), since));
            }
            WatchChange::Lapsed(error) => {
                self.awaited.remove(&id);
                self.lapsed.insert(id, error.clone());
            }
            WatchChange::Removed => {
                let extent = self.watches.get(&id).cloned().unwrap_or_default();
                self.mark_working(id);
                self.covering_all -= usize::from(extent.covers(None));
                self.edit_peers(&extent, |peers| peers.remove(&id));
                self.absent.remove(&id);
                self.watches.remove(&id);
            }
        }
        self.has_been_ready |= !self.watches.is_empty() && self.is_settled();
    }

    fn mark_working(&mut self, id: WatchId) {
        self.unlisted.remove(&id);
        self.awaited.remove(&id);
        self.failing.remove(&id);
        self.lapsed.remove(&id);
    }

    fn edit_peers(&mut self, extent: &Extent, edit: impl FnOnce(&mut SetSnapshot<WatchId>) -> bool) {
        let Some(namespace) = &extent.namespace else {
            edit(if extent.is_follower { &mut self.followers } else { &mut self.cluster_wide });
            return;
        };
        let mut peers = self.in_namespace.get(namespace).cloned().unwrap_or_default();
        edit(&mut peers);
        if peers.is_empty() {
            self.in_namespace.remove(namespace);
        } else {
            self.in_namespace.insert(Arc::clone(namespace), peers);
        }
    }

    /// Whether `some` holds every watch of rows. While there is none, that is asked of the followers.
    fn has_all<V>(&self, some: &MapSnapshot<WatchId, V>) -> bool {
        let followers = self.followers.iter().filter(|id| some.contains_key(*id)).count();
        match self.watches.len() - self.followers.len() {
            0 => followers > 0 && followers == self.followers.len(),
            of_rows => some.len() - followers == of_rows,
        }
    }

    /// Whether each watch has listed or lapsed, and not all have lapsed before they listed.
    pub(super) fn is_settled(&self) -> bool {
        self.awaited.is_empty() && !self.has_all(&self.unlisted)
    }

    /// A watch that is added later does not take this back.
    pub(super) fn is_ready(&self) -> bool {
        self.has_been_ready || self.is_settled()
    }

    /// Whether every watch of rows that has listed fails. While there is none, that is asked of the followers.
    fn is_stale(&self) -> bool {
        let is_follower = |id: &&WatchId| self.followers.contains(*id);
        let listed_followers = self.followers.iter().filter(|id| !self.unlisted.contains_key(*id)).count();
        let failing = || self.failing.keys().filter(|id| !self.unlisted.contains_key(*id));
        match self.watches.len() - self.unlisted.len() - listed_followers {
            0 => !self.failing.is_empty() && failing().count() == listed_followers,
            of_rows => failing().filter(|id| !is_follower(id)).count() == of_rows,
        }
    }

    pub(super) fn is_working(&self) -> bool {
        !self.watches.is_empty() && !self.has_all(&self.lapsed)
    }

    pub(super) fn health(&self) -> Health {
        let mut errors = Vec::from_iter(self.failing.values().map(|(error, _)| error.clone()));
        if self.is_ready() {
            let slow = self.unlisted.keys().filter(|id| !self.failing.contains_key(*id));
            errors.extend(slow.filter_map(|id| self.awaited.get(id).or(self.lapsed.get(id))).cloned());
        }
        errors.sort_by(|a, b| a.origin().cmp(b.origin()));
        match () {
            () if !self.is_ready() => Health::Starting(errors),
            () if errors.is_empty() && self.absent.is_empty() => Health::Healthy,
            () if errors.is_empty() => Health::Absent(vec![self.name.to_string()]),
            () if self.is_stale() => Health::Stale(errors),
            () => Health::Degraded(errors),
        }
    }

    pub(super) fn stale_since(&self) -> Option<SystemTime> {
        self.failing.values().map(|(_, since)| since).chain(self.unlisted.values()).min().copied()
    }

    /// The watches that may bring rows of `namespace`, or for `None` of every namespace.
    pub(super) fn covering(&self, namespace: Option<&str>) -> impl Iterator<Item = (&WatchId, &Extent)> {
        let own = namespace.and_then(|namespace| self.in_namespace.get(namespace));
        let nearby = own.into_iter().flatten().chain(&self.cluster_wide);
        nearby.filter_map(move |id| Some((id, &**self.watches.get(id).filter(|it| it.covers(namespace))?)))
    }

    pub(super) fn is_watched(&self, namespace: Option<&str>) -> bool {
        match namespace {
            _ if self.covering_all > 0 => true,
            None => !self.watches.is_empty(),
            // A follower that does not work may owe that namespace a watch.
            Some(_) => {
                self.covering(namespace).next().is_some()
                    || self
                        .followers
                        .iter()
                        .any(|id| self.awaited.contains_key(id) || self.lapsed.contains_key(id))
            }
        }
    }

    pub(super) fn unwatched(&self, namespace: Option<&str>) -> Error {
        let message = namespace.map(|namespace| format!("no watch covers the namespace {namespace:?}"));
        Error::new(ErrorKind::Unwatched, &self.name, message.as_deref().unwrap_or("it has no watch"))
    }

    /// Why the rows of `namespace` may be outdated: a watch that brought them has lapsed.
    pub(super) fn stale_reason(&self, namespace: &str) -> Option<&Error> {
        if self.lapsed.is_empty() {
            return None;
        }
        let mut listed = self.covering(Some(namespace)).filter(|(id, _)| !self.unlisted.contains_key(*id));
        listed.find_map(|(id, _)| self.lapsed.get(id))
    }

    /// Whether a watch has never listed, and another brings all that it would have brought of `namespace`.
    fn is_redundant(&self, id: &WatchId, namespace: Option<&str>) -> bool {
        self.watches.get(id).filter(|_| self.unlisted.contains_key(id)).is_some_and(|extent| {
            let mut others = self.covering(namespace.or(extent.namespace.as_deref()));
            others.any(|(other, wider)| !self.lapsed.contains_key(other) && wider.selects_all_of(extent))
        })
    }

    /// Adds why rows of a watched `namespace`, or for `None` of any, may be missing.
    pub(super) fn add_gaps(&self, namespace: Option<&str>, gaps: &mut Gaps) {
        if self.lapsed.is_empty() && self.awaited.is_empty() {
            return;
        }
        let lapse = |id: &WatchId| self.lapsed.get(id).filter(|_| !self.is_redundant(id, namespace));
        let (lapsed, awaited) = if let Some(name) = namespace {
            let watches = || self.covering(namespace).map(|(id, _)| id);
            let followers = self.followers.iter().filter(|_| watches().next().is_none());
            (
                self.stale_reason(name).or_else(|| watches().chain(followers).find_map(lapse)),
                watches().chain(&self.followers).find_map(|id| self.awaited.get(id)),
            )
        } else {
            (self.lapsed.keys().find_map(lapse), self.awaited.values().next())
        };
        for error in lapsed.into_iter().chain(awaited) {
            gaps.add(error);
        }
    }

    fn gaps(&self, namespace: Option<&str>) -> Gaps {
        let unavailable = (!self.is_watched(namespace)).then(|| self.unwatched(namespace));
        let mut gaps = Gaps { unavailable, ..Gaps::default() };
        self.add_gaps(namespace, &mut gaps);
        gaps
    }

    /// The readers whose last read would go otherwise, now that watch `id` is no longer as it was `before`.
    pub(super) fn outdated_readers(&self, before: &Self, id: WatchId) -> Vec<Readers> {
        let Some(extent) = before.watches.get(&id) else { return Vec::new() };
        let mut readers: Vec<Readers> = Vec::new();
        for namespace in extent.namespace.iter().map(Some).chain([None]) {
            let [old, new] = [before, self].map(|set| set.gaps(namespace.map(|it| &**it)));
            readers.extend(old.outdated_by(&new).map(|reliance| Readers::In(namespace.cloned(), reliance)));
        }
        let has_lapse_changed = self.lapsed.get(&id) != before.lapsed.get(&id);
        if has_lapse_changed && !before.unlisted.contains_key(&id) {
            // A list that skips what is unavailable now leaves other rows out, even if its first gap is the same.
            readers.push(Readers::In(None, Reliance::Uncovered));
        }
        if extent.namespace.is_some() {
            return readers;
        }
        // This watch concerns every namespace, and they are too many to go through.
        let is_removed = !self.watches.contains_key(&id);
        if is_removed
            || has_lapse_changed
            || before.awaited.contains_key(&id) != self.awaited.contains_key(&id)
        {
            readers.push(Readers::Anywhere(Reliance::Uncovered));
        }
        let is_replaced = self.lapsed.is_empty() && self.covering_all > 0;
        let has_lapsed = has_lapse_changed && self.lapsed.contains_key(&id) && !self.is_redundant(&id, None);
        if !extent.is_follower && (has_lapsed || is_removed && !is_replaced) {
            readers.push(Readers::Anywhere(Reliance::Covered));
        }
        readers
    }
}

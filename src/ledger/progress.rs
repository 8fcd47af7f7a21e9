//! How far each watch has come, and which watches cover a namespace.

use super::ObjectKey;
use crate::{
    ResourceVersion,
    plain::{Groups, Map, Set, Trim},
};
use derive_where::derive_where;
use std::hash::Hash;

pub(super) type Keys = Set<ObjectKey>;

/// A ledger's own time, which moves on whenever a watch is added, begins a relist or is rewound.
pub(super) type Moment = u64;

/// Before any watch was added, and so the default.
pub(super) const LONG_AGO: Moment = 0;

pub(super) struct Progress<V> {
    /// `None` for all of them.
    pub(super) namespace: Option<Box<str>>,
    /// The keys that it holds a state of.
    pub(super) keys: Keys,
    /// Every change up to this version has been recorded.
    pub(super) reached: Option<ResourceVersion>,
    pub(super) list: Option<List<V>>,
    pub(super) has_listed: bool,
    /// False from a rewind to the end of the next list.
    pub(super) trusts_versions: bool,
    /// When it was added, was rewound, or began its last relist.
    pub(super) listed_at: Moment,
    /// When it last had an event or completed a list.
    pub(super) heard_at: Moment,
}

/// A list under way. Unchanged objects are dropped as they arrive, so it holds only the differences.
pub(super) struct List<V> {
    /// The keys that will vanish unless the list brings them.
    pub(super) unlisted: Keys,
    pub(super) staged: Vec<(ObjectKey, V)>,
    /// Of the staged keys that another watch covers too.
    pub(super) positions: Map<ObjectKey, usize>,
    pub(super) newest: Option<ResourceVersion>,
    /// What [`Progress::listed_at`] becomes with this list.
    pub(super) listed_at: Moment,
}

#[derive_where(Default)]
pub(super) struct Watches<W, V> {
    pub(super) progress: Map<W, Progress<V>>,
    in_namespace: Groups<Box<str>, W>,
    cluster_wide: Set<W>,
    pub(super) now: Moment,
}

impl<W: Copy + Hash + Eq, V> Watches<W, V> {
    pub(super) fn tick(&mut self) -> Moment {
        self.now += 1;
        self.now
    }

    pub(super) fn add(&mut self, watch: W, namespace: Option<&str>) {
        match namespace {
            Some(namespace) => self.in_namespace.insert(namespace.into(), watch),
            None => self.cluster_wide.insert(watch),
        };
        let now = self.tick();
        let progress = Progress {
            namespace: namespace.map(Into::into),
            keys: Keys::default(),
            reached: None,
            list: None,
            has_listed: false,
            trusts_versions: true,
            listed_at: now,
            heard_at: now,
        };
        self.progress.insert(watch, progress);
    }

    pub(super) fn remove(&mut self, watch: W) -> Option<Progress<V>> {
        let progress = self.progress.remove(&watch)?;
        self.cluster_wide.remove(&watch);
        if let Some(namespace) = &progress.namespace {
            self.in_namespace.remove(namespace, &watch);
        }
        Some(progress)
    }

    /// The watches that may bring objects of `namespace`.
    pub(super) fn covering(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = (W, &Progress<V>)> + use<'_, W, V> {
        let watches = self.in_namespace.get(namespace).chain(&self.cluster_wide);
        watches.map(|watch| (*watch, &self.progress[watch]))
    }

    /// The keys that any watch holds in `namespace`, or for `None` anywhere.
    pub(super) fn keys_within(&self, namespace: Option<&str>) -> Keys {
        let Some(namespace) = namespace else {
            return self.progress.values().flat_map(|progress| &progress.keys).cloned().collect();
        };
        let keys = self.covering(namespace).flat_map(|(_, progress)| &progress.keys);
        keys.filter(|key| key.as_key_ref().namespace == namespace).cloned().collect()
    }

    /// Notes that `watch`, unless it was removed, holds `key` no longer.
    pub(super) fn release(&mut self, watch: W, key: &ObjectKey) {
        if let Some(progress) = self.progress.get_mut(&watch) {
            progress.keys.remove(key);
            progress.keys.trim();
        }
    }

    /// Keeps `key` from vanishing at the end of any list under way.
    pub(super) fn spare(&mut self, key: &ObjectKey) {
        for watch in self.in_namespace.get(key.as_key_ref().namespace).chain(&self.cluster_wide) {
            if let Some(list) = self.progress.get_mut(watch).and_then(|progress| progress.list.as_mut()) {
                list.unlisted.remove(key);
            }
        }
    }

    pub(super) fn get_mut(&mut self, watch: W) -> &mut Progress<V> {
        self.progress.get_mut(&watch).expect("records of unknown watches are turned away")
    }
}

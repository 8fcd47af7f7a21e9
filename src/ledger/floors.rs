//! Keeps a slow watch from bringing back what a quicker one has left behind.
//!
//! While a watch holds the newest state of a key, that state hides the older ones. When it loses the key, a
//! *floor* takes over: the version of that loss. The watch that lost the key is the floor's *witness*.
//!
//! A floor binds the watches that have yet to reach its version. As they catch up they pass it, or lose the
//! key too. After a restore, though, an older state may be the truth for good. So a floor is lifted:
//!
//! - by any state from a watch that it does not bind. That includes its witness, and a watch that was added
//!   or began a relist after the floor's version was heard of;
//! - when its witness finds that the cluster was rewound;
//! - by age, whatever else happens, so that no floor can keep a view stale.

use super::{
    ObjectKey,
    identity::Identity,
    progress::{Keys, Moment, Progress},
};
use crate::{DefaultHashBuilder, ResourceVersion};
use derive_where::derive_where;
use hashbrown::HashMap;
use std::{collections::BTreeMap, mem};

/// Past this, the oldest floors make room for new ones.
pub const MOST_FLOORS: usize = 8192;

pub(super) struct Floor<W, V> {
    pub(super) version: ResourceVersion,
    pub(super) witness: W,
    /// No earlier than when `version` was heard of.
    pub(super) heard_at: Moment,
    /// What was shown when the floor was set. It stays for as long as any watch holds the key.
    pub(super) stand_in: Option<V>,
}

impl<W: Eq, V> Floor<W, V> {
    pub(super) fn binds(&self, watch: W, progress: &Progress<V>) -> bool {
        watch != self.witness
            && progress.listed_at <= self.heard_at
            && progress.reached.as_ref().is_none_or(|reached| *reached < self.version)
    }

    /// Whether `state` is known to be outdated, coming from this watch.
    pub(super) fn hides(&self, watch: W, progress: &Progress<V>, state: Identity<'_>) -> bool {
        self.binds(watch, progress) && state.resource_version().is_some_and(|version| version < self.version)
    }
}

/// Numbers the floors in the order that they were set.
type Serial = u64;

#[derive_where(Default)]
pub(super) struct Floors<W, V> {
    by_key: HashMap<ObjectKey, (Serial, Floor<W, V>), DefaultHashBuilder>,
    by_age: BTreeMap<Serial, ObjectKey>,
    next: Serial,
    /// The first that was set since [`Self::age`] was last called.
    first_young: Serial,
}

impl<W, V> Floors<W, V> {
    pub(super) fn get(&self, key: &ObjectKey) -> Option<&Floor<W, V>> {
        self.by_key.get(key).map(|(_, floor)| floor)
    }

    pub(super) fn get_mut(&mut self, key: &ObjectKey) -> Option<&mut Floor<W, V>> {
        self.by_key.get_mut(key).map(|(_, floor)| floor)
    }

    pub(super) fn keys_where(&self, is_wanted: impl Fn(&ObjectKey, &Floor<W, V>) -> bool) -> Vec<ObjectKey> {
        self.by_key
            .iter()
            .filter(|(key, (_, floor))| is_wanted(key, floor))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// As [`Self::keys_where`], of `keys` alone. It goes through whichever are fewer.
    pub(super) fn among(
        &self,
        keys: &Keys,
        is_wanted: impl Fn(&ObjectKey, &Floor<W, V>) -> bool,
    ) -> Vec<ObjectKey> {
        if keys.len() > self.by_key.len() {
            return self.keys_where(is_wanted);
        }
        keys.iter().filter(|key| self.get(key).is_some_and(|floor| is_wanted(key, floor))).cloned().collect()
    }

    pub(super) fn set(&mut self, key: &ObjectKey, floor: Floor<W, V>) {
        self.remove(key);
        self.by_key.insert(key.clone(), (self.next, floor));
        self.by_age.insert(self.next, key.clone());
        self.next += 1;
    }

    pub(super) fn remove(&mut self, key: &ObjectKey) {
        if !self.by_key.is_empty()
            && let Some((serial, _)) = self.by_key.remove(key)
        {
            self.by_age.remove(&serial);
        }
    }

    /// The keys of the floors that were already there at the last call.
    pub(super) fn age(&mut self) -> Vec<ObjectKey> {
        let old = ..mem::replace(&mut self.first_young, self.next);
        self.by_age.range(old).map(|(_, key)| key.clone()).collect()
    }

    /// The keys of the oldest floors, if there are too many.
    pub(super) fn surplus(&self) -> Vec<ObjectKey> {
        self.by_age.values().take(self.by_key.len().saturating_sub(MOST_FLOORS)).cloned().collect()
    }
}

//! Which watch holds which state of each object. The cache shows the newest that any of them holds.

use super::contents::Edit;
use crate::{
    WatchId,
    key::{KeyRef, ObjectKey, is_older, is_same_state},
};
use kube::Resource;
use kube_lockfree_core::DefaultHashBuilder;
use smallvec::SmallVec;
use std::sync::Arc;

/// Ordered from the least to the most recently written.
type Holders<K> = SmallVec<[(WatchId, Arc<K>); 1]>;

pub(super) struct Holdings<K>(hashbrown::HashMap<ObjectKey, Holders<K>, DefaultHashBuilder>);

/// Where versions are equal or cannot be ordered, the latest write wins.
fn shown<K: Resource>(holders: &Holders<K>) -> Option<&Arc<K>> {
    let objects = holders.iter().map(|(_, object)| object);
    objects.reduce(|best, later| if is_older(&**later, &**best) { best } else { later })
}

impl<K: Resource> Holdings<K> {
    pub(super) fn new() -> Self {
        Self(hashbrown::HashMap::default())
    }

    /// The stored key if there is one, so that each object's key is allocated once.
    pub(super) fn key(&self, key: KeyRef<'_>) -> ObjectKey {
        self.0.get_key_value(&key).map_or_else(|| key.into(), |(stored, _)| stored.clone())
    }

    fn holders(&self, key: &ObjectKey) -> &[(WatchId, Arc<K>)] {
        self.0.get(key).map_or(&[], |holders| holders)
    }

    pub(super) fn held_by(&self, watch: WatchId, key: &ObjectKey) -> Option<&Arc<K>> {
        self.holders(key).iter().find_map(|(holder, object)| (*holder == watch).then_some(object))
    }

    /// A held object in the same state as `object`.
    pub(super) fn twin_of(&self, key: &ObjectKey, object: &K) -> Option<&Arc<K>> {
        self.holders(key).iter().map(|(_, held)| held).rfind(|held| is_same_state(&***held, object))
    }

    pub(super) fn shown(&self, key: &ObjectKey) -> Option<&Arc<K>> {
        shown(self.0.get(key)?)
    }

    pub(super) fn keys(&self) -> Vec<ObjectKey> {
        self.0.keys().cloned().collect()
    }

    /// Sets what `watch` holds, and returns the edit if that changes what is shown.
    pub(super) fn set(&mut self, watch: WatchId, key: ObjectKey, object: Option<Arc<K>>) -> Option<Edit<K>> {
        let holders = self.0.entry(key.clone()).or_default();
        let before = shown(holders).cloned();
        holders.retain(|(holder, _)| *holder != watch);
        holders.extend(object.map(|object| (watch, object)));
        let after = shown(holders).cloned();
        if after.is_none() {
            self.0.remove(&key);
        }
        (before.as_ref().map(Arc::as_ptr) != after.as_ref().map(Arc::as_ptr)).then_some((key, after))
    }

    /// Swaps an object for an equal one at another address.
    pub(super) fn relocate(&mut self, key: &ObjectKey, from: &Arc<K>, to: &Arc<K>) {
        let held = self.0.get_mut(key).into_iter().flatten().map(|(_, object)| object);
        held.filter(|object| Arc::ptr_eq(object, from)).for_each(|object| *object = Arc::clone(to));
    }
}

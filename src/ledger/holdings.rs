//! Which watch holds which state of each key, and which of those is shown.

use super::{
    KeyRef, ObjectKey,
    floors::Floors,
    record::{Held, Sink},
};
use crate::{
    Observation,
    plain::{Map, Trim},
};
use derive_where::derive_where;
use smallvec::SmallVec;
use std::cmp::Ordering;

/// Ordered from the least to the most recently written.
pub(super) type Holders<W, V> = SmallVec<[(W, V); 1]>;

/// Where versions are equal or cannot be ordered, the latest write wins.
fn newest<W, V: Held>(holders: &[(W, V)]) -> Option<usize> {
    let is_older =
        |a: usize, b: usize| holders[a].1.identity().order(holders[b].1.identity()) == Some(Ordering::Less);
    (0..holders.len()).reduce(|best, later| if is_older(later, best) { best } else { later })
}

#[derive_where(Default)]
pub(super) struct Holdings<W, V> {
    by_key: Map<ObjectKey, Holders<W, V>>,
    pub(super) floors: Floors<W, V>,
}

impl<W: Copy + Eq, V: Held> Holdings<W, V> {
    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn reserve(&mut self, keys: usize) {
        self.by_key.reserve(keys);
    }

    /// The stored key if there is one, so that each object's key is allocated once.
    pub(super) fn key(&self, key: KeyRef<'_>) -> ObjectKey {
        self.by_key.get_key_value(&key).map_or_else(|| key.into(), |(stored, _)| stored.clone())
    }

    pub(super) fn holders(&self, key: &ObjectKey) -> &[(W, V)] {
        self.by_key.get(key).map_or(&[], |holders| holders)
    }

    pub(super) fn held_by(&self, watch: W, key: &ObjectKey) -> Option<&V> {
        self.holders(key).iter().find_map(|(holder, state)| (*holder == watch).then_some(state))
    }

    pub(super) fn shown(&self, key: &ObjectKey) -> Option<&V> {
        shown(self.holders(key), &self.floors, key)
    }

    /// Edits a key's holders and floor, and tells `sink` if that changes what is shown.
    pub(super) fn edit(
        &mut self,
        key: &ObjectKey,
        sink: &mut impl Sink<V>,
        edit: impl FnOnce(&mut Holders<W, V>, &mut Floors<W, V>, Option<&V>),
    ) {
        let holders = self.by_key.entry(key.clone()).or_default();
        let before = shown(holders, &self.floors, key).cloned();
        edit(holders, &mut self.floors, before.as_ref());
        if holders.is_empty() {
            self.floors.get_mut(key).into_iter().for_each(|floor| floor.stand_in = None);
        }
        match (&before, shown(holders, &self.floors, key)) {
            (None, None) => {}
            (Some(old), None) => sink.hide(key, old),
            (None, Some(new)) => sink.show(key, new, Observation::New),
            (Some(old), Some(new)) if old.ptr_eq(new) => {}
            (Some(old), Some(new)) if old.identity().uid == new.identity().uid => {
                sink.show(key, new, Observation::Changed);
            }
            (Some(_), Some(new)) => sink.show(key, new, Observation::Recreated),
        }
        if holders.is_empty() {
            self.by_key.remove(key);
            self.by_key.trim();
        }
    }

    /// Makes `watch` hold the same state as another holder of `key`.
    pub(super) fn share(&mut self, key: &ObjectKey, watch: W) {
        if let Some(holders) = self.by_key.get_mut(key) {
            holders.extend(holders.first().map(|(_, state)| (watch, state.clone())));
        }
    }
}

fn shown<'a, W, V: Held>(holders: &'a [(W, V)], floors: &'a Floors<W, V>, key: &ObjectKey) -> Option<&'a V> {
    match floors.get(key) {
        Some(floor) => floor.stand_in.as_ref(),
        None => newest(holders).map(|at| &holders[at].1),
    }
}

//! A list of one scope, set against what the version map held when it began.

use super::{
    Observation, ResourceVersion, ResourceVersionMap, Scope, Slots, VersionKey, find,
    rules::Origin,
    slot::{Advance, Slot, Word},
};
use crate::{DefaultHashBuilder, trie::Trie};
use std::{collections::HashMap, hash::BuildHasher};

/// An object that the map knew and a completed relist did not bring.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vanished {
    /// The scope that was relisted.
    pub scope: Scope,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The object's UID.
    pub uid: String,
    /// The last version seen.
    pub version: ResourceVersion,
}

/// A relist in progress, from [`ResourceVersionMap::relist`].
///
/// Dropping it abandons the relist: what it observed stays recorded, and nothing vanishes.
#[must_use = "call `finish` to learn what vanished"]
pub struct Relist<S = DefaultHashBuilder> {
    map: ResourceVersionMap<S>,
    scope: Scope,
    at_start: Slots,
    /// The scope's slots that the list has yet to bring, by address, with their versions at the start.
    unlisted: HashMap<usize, (Slot, Word), DefaultHashBuilder>,
}

impl<S: BuildHasher + Clone> Relist<S> {
    pub(super) fn begin(map: ResourceVersionMap<S>, scope: &Scope) -> Self {
        let at_start = map.root.read(Trie::clone);
        let in_scope = at_start.iter().filter(|slot| scope.contains(slot.key()));
        let unlisted = in_scope.map(|slot| (slot.address(), (slot.clone(), slot.word()))).collect();
        Self { map, scope: scope.clone(), at_start, unlisted }
    }

    /// Judges and records a listed object. A list is the truth, so an earlier version is news too.
    pub fn observe(&mut self, key: VersionKey<'_>, uid: &str, version: &str) -> Observation {
        if let Some(slot) = find(&self.at_start, self.map.hasher.hash_one(key), key) {
            self.unlisted.remove(&slot.address());
        }
        self.map.record(key, uid, version, Origin::List)
    }

    /// Frees and returns the scope's objects that were not listed.
    ///
    /// An object that another watch reported news of meanwhile is kept: that watch will see its delete.
    pub fn finish(self) -> Vec<Vanished> {
        let swept = self.unlisted.values().filter(|(slot, word)| self.sweep(slot, *word));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let describe = |(slot, word): &(Slot, Word)| Vanished {
            scope: self.scope.clone(),
            namespace: text(slot.key().namespace),
            name: text(slot.key().name),
            uid: text(slot.uid()),
            version: slot.version(*word).into(),
        };
        swept.map(describe).collect()
    }

    fn sweep(&self, slot: &Slot, at_start: Word) -> bool {
        loop {
            let seen = slot.word();
            if slot.version(seen) != slot.version(at_start) {
                return false;
            }
            if let Advance::Sealed = slot.seal(seen) {
                return self.map.remove_if(slot.key(), |held| held.address() == slot.address()) == Some(true);
            }
        }
    }
}

opaque_debug!(Relist<S>, scope: |it| it.scope);

//! The last version seen of each object.

mod relist;
mod resource_version;
pub(crate) mod rules;
mod scope;
mod slot;

pub use relist::{Relist, Vanished};
pub use resource_version::ResourceVersion;
pub use rules::Observation;
pub use scope::{Scope, VersionKey};

use crate::{
    DefaultHashBuilder,
    root::{Root, State},
    trie::Trie,
};
pub(crate) use resource_version::Form;
use rules::{Deletion, Origin, judge, judge_delete};
use slot::{Advance, Slot};
use std::{hash::BuildHasher, sync::Arc};

/// Large leaves: nearly every call is a lookup, whose cost is its cache misses.
type Slots = Trie<Slot, 48>;

impl State for Slots {}

/// The last UID and version of each object, shared by any number of watches to drop repeated events.
///
/// Every operation is lock-free. Of threads racing with the same event, exactly one hears that it is
/// news. Observing a known object allocates nothing, unless it moves to a version that is not a number
/// below 2⁶³ (etcd issues no such version). Entries leave by deletes and relists, never by age.
/// Clones are handles to the same map.
///
/// ```
/// use kube_lockfree_core::{Observation, ResourceVersionMap, Scope};
///
/// let versions = ResourceVersionMap::new();
/// let secrets = Scope::new("", "Secret");
/// let key = secrets.key("prod", "db-password");
///
/// assert_eq!(versions.observe(key, "uid-1", "10"), Observation::New);
/// assert_eq!(versions.observe(key, "uid-1", "10"), Observation::Duplicate);
/// assert_eq!(versions.observe(key, "uid-1", "9"), Observation::Stale);
/// assert_eq!(versions.observe(key, "uid-2", "12"), Observation::Recreated);
///
/// let vanished = versions.relist(&secrets).finish();
/// assert_eq!(vanished[0].name, "db-password");
/// ```
#[derive(Clone)]
pub struct ResourceVersionMap<S = DefaultHashBuilder> {
    root: Arc<Root<Slots>>,
    hasher: S,
}

impl ResourceVersionMap {
    /// An empty map.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<S> ResourceVersionMap<S> {
    /// An empty map that hashes with `hasher`.
    pub fn with_hasher(hasher: S) -> Self {
        Self { root: Arc::new(Root::new(Trie::EMPTY)), hasher }
    }

    /// The number of objects known, in all scopes.
    #[must_use]
    pub fn len(&self) -> usize {
        self.root.read(Trie::len)
    }

    /// Whether no object is known.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.root.read(Trie::is_empty)
    }
}

impl<S: BuildHasher + Clone> ResourceVersionMap<S> {
    /// The last version recorded for `key`.
    #[must_use]
    pub fn get(&self, key: VersionKey<'_>) -> Option<ResourceVersion> {
        let hash = self.hasher.hash_one(key);
        self.root.read(|slots| find(slots, hash, key).map(|slot| slot.version(slot.word()).into()))
    }

    /// Judges a watch's added or modified event, and records it if it is news.
    #[inline]
    pub fn observe(&self, key: VersionKey<'_>, uid: &str, version: &str) -> Observation {
        self.record(key, uid, version, Origin::Event)
    }

    /// Frees the entry for `key` if it belongs to `uid`, and says whether it did.
    ///
    /// A delete may repeat the last version, so it is never a duplicate. But if the map still
    /// [has](Self::get) the key afterwards, another object has taken the name, and the delete is late.
    pub fn observe_delete(&self, key: VersionKey<'_>, uid: &str) -> bool {
        self.delete(key, uid) == Deletion::Effective
    }

    pub(crate) fn delete(&self, key: VersionKey<'_>, uid: &str) -> Deletion {
        judge_delete(self.remove_if(key, |slot| slot.uid() == uid.as_bytes()))
    }

    /// Starts a relist of `scope`. It scans the whole map once.
    pub fn relist(&self, scope: &Scope) -> Relist<S> {
        Relist::begin(self.clone(), scope)
    }

    /// Frees the entries that `keep` rejects, one by one. Use it when a watch is removed for good.
    pub fn retain(&self, mut keep: impl FnMut(VersionKey<'_>) -> bool) {
        for slot in self.root.read(Trie::clone).iter().filter(|slot| !keep(slot.key())) {
            self.remove_if(slot.key(), |_| true);
        }
    }

    #[inline]
    fn record(&self, key: VersionKey<'_>, uid: &str, version: &str, origin: Origin) -> Observation {
        let (hash, incoming) = (self.hasher.hash_one(key), Form::parse(version));
        self.root.update(|slots| {
            let Some(held) = find(slots, hash, key) else {
                return (
                    Some(self.stored(slots, hash, None, Slot::new(key, uid, version))),
                    Observation::New,
                );
            };
            match settle(held, uid, incoming, origin) {
                Settled::InPlace(observation) => (None, observation),
                Settled::ByReplacing(observation) => {
                    (Some(self.stored(slots, hash, Some(held), Slot::new(key, uid, version))), observation)
                }
            }
        })
    }

    #[cold]
    fn stored(&self, slots: &Slots, hash: u64, old: Option<&Slot>, new: Slot) -> Slots {
        let mut next = slots.clone();
        match old {
            Some(old) => next.whole().replace(hash, |slot| slot.address() == old.address(), Some(new)),
            None => next.whole().add(hash, new, &|slot| self.hasher.hash_one(slot.key())),
        }
        next
    }

    /// Whether it removed the slot, or `None` if there is none.
    fn remove_if(&self, key: VersionKey<'_>, is_doomed: impl Fn(&Slot) -> bool) -> Option<bool> {
        let hash = self.hasher.hash_one(key);
        self.root.update(|slots| {
            let Some(held) = find(slots, hash, key) else { return (None, None) };
            if !is_doomed(held) {
                return (None, Some(false));
            }
            let mut next = slots.clone();
            next.whole().replace(hash, |slot| slot.address() == held.address(), None);
            (Some(next), Some(true))
        })
    }
}

#[inline]
fn find<'a>(slots: &'a Slots, hash: u64, key: VersionKey<'_>) -> Option<&'a Slot> {
    slots.find(hash, |slot| slot.has_key(key))
}

enum Settled {
    InPlace(Observation),
    /// The held slot is sealed, and the observation stands once a new one replaces it.
    ByReplacing(Observation),
}

#[inline]
fn settle(held: &Slot, uid: &str, incoming: Form<&str>, origin: Origin) -> Settled {
    let is_same_object = held.uid() == uid.as_bytes();
    loop {
        let seen = held.word();
        let observation = judge(is_same_object, incoming.compare(held.version(seen)), origin);
        let advance = match observation {
            Observation::Changed => held.advance(seen, incoming),
            Observation::Recreated => held.seal(seen),
            _ => return Settled::InPlace(observation),
        };
        match advance {
            Advance::Done => return Settled::InPlace(observation),
            Advance::Sealed => return Settled::ByReplacing(observation),
            Advance::Raced => {}
        }
    }
}

impl<S: Default> Default for ResourceVersionMap<S> {
    fn default() -> Self {
        Self::with_hasher(S::default())
    }
}

opaque_debug!(ResourceVersionMap<S>, len: |it| it.len());

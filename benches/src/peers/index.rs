//! A ref index behind a lock. It copies a row on read, as kapp-controller's does, or shares it.
//!
//! dashmap, scc and papaya cannot change both directions in one step, so they have no entry here.

use super::Lock;
use crate::keys::Key;
use hashbrown::{HashMap, HashSet};
use kube_lockfree::{DefaultHashBuilder, RefBatch, RefIndex};
use std::sync::Arc;

/// What the index cases do.
pub trait Index: Default + Send + Sync + 'static {
    /// Makes `targets` all that `owner` refers to.
    fn set(&self, owner: Key, targets: [Key; 3]) -> bool;
    /// Does so for many owners, in one step.
    fn set_all(&self, owners: impl Iterator<Item = (Key, [Key; 3])>);
    /// Gets the owners of `target` as an owned set, and adds up the lengths of their keys.
    fn walk_owners(&self, target: &str) -> usize;
}

impl Index for RefIndex<Key, Key> {
    fn set(&self, owner: Key, targets: [Key; 3]) -> bool {
        self.replace(owner, targets)
    }

    fn set_all(&self, owners: impl Iterator<Item = (Key, [Key; 3])>) {
        let mut batch = RefBatch::new();
        owners.for_each(|(owner, targets)| _ = batch.replace(owner, targets));
        self.apply(batch);
    }

    fn walk_owners(&self, target: &str) -> usize {
        self.owners_of(target).iter().map(|owner| owner.len()).sum()
    }
}

type Keys = HashSet<Key, DefaultHashBuilder>;

/// The owners of a target, which a lookup clones.
pub trait Row: Clone + Default + Send + Sync + 'static {
    fn keys(&self) -> &Keys;
    fn keys_mut(&mut self) -> &mut Keys;
}

/// A row that each lookup copies.
pub type Copied = Keys;
/// A row that a write copies, if a reader still holds it.
pub type Shared = Arc<Keys>;

impl Row for Copied {
    fn keys(&self) -> &Keys {
        self
    }

    fn keys_mut(&mut self) -> &mut Keys {
        self
    }
}

impl Row for Shared {
    fn keys(&self) -> &Keys {
        self
    }

    fn keys_mut(&mut self) -> &mut Keys {
        Arc::make_mut(self)
    }
}

/// Both directions, to be put behind a lock.
#[derive(Debug, Default)]
pub struct LockedIndex<R = Copied> {
    by_owner: HashMap<Key, Keys, DefaultHashBuilder>,
    by_target: HashMap<Key, R, DefaultHashBuilder>,
}

impl<R: Row> LockedIndex<R> {
    fn has_exactly(&self, owner: &Key, targets: &[Key]) -> bool {
        let distinct = (0..targets.len()).filter(|at| !targets[..*at].contains(&targets[*at])).count();
        let held = self.by_owner.get(owner);
        held.is_some_and(|held| held.len() == distinct && targets.iter().all(|target| held.contains(target)))
    }

    fn replace(&mut self, owner: &Key, targets: &[Key]) -> bool {
        if self.has_exactly(owner, targets) {
            return false;
        }
        let held = self.by_owner.entry(Key::clone(owner)).or_default();
        for dropped in held.extract_if(|target| !targets.contains(target)) {
            let owners = self.by_target.get_mut(&dropped).unwrap().keys_mut();
            owners.remove(owner);
            if owners.is_empty() {
                self.by_target.remove(&dropped);
            }
        }
        for target in targets {
            if !held.contains(target) {
                held.insert(Key::clone(target));
                self.by_target.entry(Key::clone(target)).or_default().keys_mut().insert(Key::clone(owner));
            }
        }
        true
    }
}

macro_rules! locked_index {
    ($($lock:ident),*) => {$(
        impl<R: Row> Index for super::$lock<LockedIndex<R>> {
            fn set(&self, owner: Key, targets: [Key; 3]) -> bool {
                let is_known_unchanged = <Self as Lock<_>>::HAS_SHARED_READS
                    && self.reading(|index| index.has_exactly(&owner, &targets));
                !is_known_unchanged && self.writing(|index| index.replace(&owner, &targets))
            }

            fn set_all(&self, owners: impl Iterator<Item = (Key, [Key; 3])>) {
                self.writing(|index| owners.for_each(|(owner, targets)| _ = index.replace(&owner, &targets)));
            }

            fn walk_owners(&self, target: &str) -> usize {
                let owners = self.reading(|index| index.by_target.get(target).cloned());
                owners.iter().flat_map(Row::keys).map(|owner| owner.len()).sum()
            }
        }
    )*};
}

locked_index!(Mutex, RwLock);

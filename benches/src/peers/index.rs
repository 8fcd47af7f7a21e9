//! A ref index behind a lock that copies on read, as kapp-controller's does.
//!
//! dashmap, scc and papaya cannot change both directions in one step, so they have no entry here.

use super::Lock;
use crate::keys::Key;
use hashbrown::{HashMap, HashSet};
use kube_lockfree::{DefaultHashBuilder, RefIndex};

/// What the index cases do.
pub trait Index: Default + Send + Sync + 'static {
    /// Makes `targets` all that `owner` refers to.
    fn set(&self, owner: Key, targets: [Key; 3]) -> bool;
    /// Gets the owners of `target` as an owned set, and adds up the lengths of their keys.
    fn walk_owners(&self, target: &str) -> usize;
}

impl Index for RefIndex<Key, Key> {
    fn set(&self, owner: Key, targets: [Key; 3]) -> bool {
        self.replace(owner, targets)
    }

    fn walk_owners(&self, target: &str) -> usize {
        self.owners_of(target).iter().map(|owner| owner.len()).sum()
    }
}

type Keys = HashSet<Key, DefaultHashBuilder>;

/// Both directions, to be put behind a lock.
#[derive(Debug, Default)]
pub struct LockedIndex {
    by_owner: HashMap<Key, Keys, DefaultHashBuilder>,
    by_target: HashMap<Key, Keys, DefaultHashBuilder>,
}

impl LockedIndex {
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
            let owners = self.by_target.get_mut(&dropped).unwrap();
            owners.remove(owner);
            if owners.is_empty() {
                self.by_target.remove(&dropped);
            }
        }
        for target in targets {
            if !held.contains(target) {
                held.insert(Key::clone(target));
                self.by_target.entry(Key::clone(target)).or_default().insert(Key::clone(owner));
            }
        }
        true
    }
}

impl<L: Lock<LockedIndex>> Index for L {
    fn set(&self, owner: Key, targets: [Key; 3]) -> bool {
        let is_known_unchanged =
            L::HAS_SHARED_READS && self.reading(|index| index.has_exactly(&owner, &targets));
        !is_known_unchanged && self.writing(|index| index.replace(&owner, &targets))
    }

    fn walk_owners(&self, target: &str) -> usize {
        let owners = self.reading(|index| index.by_target.get(target).cloned());
        owners.iter().flatten().map(|owner| owner.len()).sum()
    }
}

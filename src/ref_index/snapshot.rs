//! Both directions of a ref index as one value, and the edits that keep them mirror images.

use crate::{
    DefaultHashBuilder, Equivalent, SetSnapshot,
    multimap::MultiMap,
    root::{Edited, State},
    trie::{Distinct, Trie},
};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// A [`RefIndex`](crate::RefIndex) at one instant. Its two directions always agree.
#[derive_where(Clone; S)]
pub struct RefSnapshot<Owner, Target, S = DefaultHashBuilder> {
    pub(super) by_owner: MultiMap<Owner, Target>,
    pub(super) by_target: MultiMap<Target, Owner>,
    pub(super) edges: usize,
    pub(super) hasher: S,
}

impl<Owner, Target, S> RefSnapshot<Owner, Target, S> {
    pub(super) fn with_hasher(hasher: S) -> Self {
        Self { by_owner: MultiMap::default(), by_target: MultiMap::default(), edges: 0, hasher }
    }

    /// The number of edges.
    #[must_use]
    pub fn len(&self) -> usize {
        self.edges
    }

    /// Whether there are no edges.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.edges == 0
    }

    /// Every owner that has a target.
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.by_owner.0.iter().map(|group| &group.key)
    }

    /// Every target that has an owner.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.by_target.0.iter().map(|group| &group.key)
    }

    /// Every edge, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Owner, &Target)> {
        self.by_owner.0.iter().flat_map(|group| group.values.iter().map(|target| (&group.key, target)))
    }
}

impl<Owner, Target, S> RefSnapshot<Owner, Target, S>
where
    Owner: Hash + Eq + Clone,
    Target: Hash + Eq + Clone,
    S: BuildHasher + Clone,
{
    /// The owners that refer to `target`.
    #[inline]
    #[must_use]
    pub fn owners_of<Q: Hash + Equivalent<Target> + ?Sized>(&self, target: &Q) -> SetSnapshot<Owner, S> {
        self.set(self.by_target.values(target, &self.hasher))
    }

    /// The targets that `owner` refers to.
    #[inline]
    #[must_use]
    pub fn targets_of<Q: Hash + Equivalent<Owner> + ?Sized>(&self, owner: &Q) -> SetSnapshot<Target, S> {
        self.set(self.by_owner.values(owner, &self.hasher))
    }

    pub(super) fn set<T>(&self, items: Trie<T>) -> SetSnapshot<T, S> {
        SetSnapshot::from_parts(items, self.hasher.clone())
    }

    pub(super) fn edge<O, T>(&self, owner: &O, target: &T) -> Option<(&Owner, &Target)>
    where
        O: Hash + Equivalent<Owner> + ?Sized,
        T: Hash + Equivalent<Target> + ?Sized,
    {
        let group = self.by_owner.group(owner, &self.hasher)?;
        Some((&group.key, group.values.find(self.hasher.hash_one(target), |held| target.equivalent(held))?))
    }

    #[inline]
    pub(super) fn has_exactly(&self, owner: &Owner, targets: &Distinct<Target>) -> bool {
        let Some(group) = self.by_owner.group(owner, &self.hasher) else { return targets.is_empty() };
        group.values.len() == targets.len()
            && targets.iter().all(|(hash, target)| group.values.find(*hash, |held| held == target).is_some())
    }

    pub(super) fn linked(&self, owner: &Owner, target: &Target) -> Self {
        let mut next = self.clone();
        next.by_owner.link(owner, target, &self.hasher);
        next.by_target.link(target, owner, &self.hasher);
        next.edges += 1;
        next
    }

    pub(super) fn unlinked(&self, owner: &Owner, target: &Target) -> Self {
        let mut next = self.clone();
        next.by_owner.unlink(owner, target, &self.hasher);
        next.by_target.unlink(target, owner, &self.hasher);
        next.edges -= 1;
        next
    }

    pub(super) fn replaced(&self, owner: &Owner, targets: &Trie<Target>) -> Edited<Self, bool> {
        let hasher = &self.hasher;
        let (old, new) = (self.targets_of(owner), self.set(targets.clone()));
        let mut next = self.clone();
        let mut changed = false;
        for target in old.iter().filter(|target| !new.contains(*target)) {
            next.by_target.unlink(target, owner, hasher);
            changed = true;
        }
        for target in new.iter().filter(|target| !old.contains(*target)) {
            next.by_target.link(target, owner, hasher);
            changed = true;
        }
        next.by_owner.edit(owner, hasher, |held| *held = targets.clone());
        next.edges = self.edges - old.len() + new.len();
        (changed.then_some(next), changed)
    }

    pub(super) fn without_owner(&self, owner: &Owner) -> Edited<Self, SetSnapshot<Target, S>> {
        let mut next = self.clone();
        let targets = next.by_owner.clear(owner, &mut next.by_target, &self.hasher);
        next.less(targets)
    }

    pub(super) fn without_target(&self, target: &Target) -> Edited<Self, SetSnapshot<Owner, S>> {
        let mut next = self.clone();
        let owners = next.by_target.clear(target, &mut next.by_owner, &self.hasher);
        next.less(owners)
    }

    fn less<T>(mut self, removed: Trie<T>) -> Edited<Self, SetSnapshot<T, S>> {
        let removed = self.set(removed);
        self.edges -= removed.len();
        ((!removed.is_empty()).then_some(self), removed)
    }
}

impl<Owner, Target, S: Clone> State for RefSnapshot<Owner, Target, S> {}

opaque_debug!(RefSnapshot<Owner, Target, S>, edges: |it| it.edges);

//! Both directions of a ref index as one value.

use crate::{
    DefaultHashBuilder, Equivalent, SetSnapshot,
    multimap::{Group, MultiMap},
    root::State,
    trie::Trie,
};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// A [`RefIndex`](crate::RefIndex) at one instant. Its two directions always agree.
#[derive_where(Clone; S)]
pub struct RefSnapshot<Owner, Target, S = DefaultHashBuilder> {
    pub(super) by_owner: MultiMap<Owner, Target>,
    pub(super) by_target: MultiMap<Target, Owner>,
    pub(super) hasher: S,
}

impl<Owner, Target, S> RefSnapshot<Owner, Target, S> {
    pub(super) fn with_hasher(hasher: S) -> Self {
        Self { by_owner: MultiMap::default(), by_target: MultiMap::default(), hasher }
    }

    /// The number of edges. The first call may have to count, as for [`SnapshotMap::len`](crate::SnapshotMap::len).
    #[must_use]
    pub fn len(&self) -> usize {
        self.by_owner.weight(|group| group.values.len())
    }

    /// Whether there are no edges.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.by_owner.is_empty()
    }

    /// Every owner that has a target.
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.by_owner.iter().map(|group| &group.key)
    }

    /// Every target that has an owner.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.by_target.iter().map(|group| &group.key)
    }

    /// Every edge, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Owner, &Target)> {
        self.by_owner.iter().flat_map(|group| group.values.iter().map(|target| (&group.key, target)))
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
        self.set(self.by_target.group(target, &self.hasher, None))
    }

    /// The targets that `owner` refers to.
    #[inline]
    #[must_use]
    pub fn targets_of<Q: Hash + Equivalent<Owner> + ?Sized>(&self, owner: &Q) -> SetSnapshot<Target, S> {
        self.set(self.by_owner.group(owner, &self.hasher, None))
    }

    pub(super) fn opened(&self) -> Option<Self> {
        let Self { by_owner, by_target, hasher } = self;
        (by_owner.is_large() || by_target.is_large()).then_some(())?;
        Some(Self {
            by_owner: by_owner.widened_and_opened(hasher)?,
            by_target: by_target.widened_and_opened(hasher)?,
            hasher: hasher.clone(),
        })
    }

    #[inline]
    pub(super) fn set<K, V>(&self, group: Option<&Group<K, V>>) -> SetSnapshot<V, S> {
        SetSnapshot::from_parts(group.map_or(Trie::EMPTY, |group| group.values.clone()), self.hasher.clone())
    }
}

impl<Owner, Target, S: Clone> State for RefSnapshot<Owner, Target, S> {}

opaque_debug!(RefSnapshot<Owner, Target, S>, edges: |it| it.len());

//! The shared, bidirectional ref index.

mod batch;
mod snapshot;

pub use batch::RefBatch;
pub use snapshot::RefSnapshot;

use crate::{
    DefaultHashBuilder, Equivalent, SetSnapshot,
    root::Root,
    trie::{Trie, distinct},
};
use std::hash::{BuildHasher, Hash};

/// Which owners refer to which targets, answered from either side.
///
/// Every operation is lock-free, and every write changes both directions in one step. Lookups return
/// owned sets in O(log n), whatever their size, and later writes do not change them. A write that
/// would change nothing writes nothing. Keys are cloned on writes, so prefer cheap ones.
/// Share it by reference or in an `Arc`: `clone` gives an independent copy.
///
/// To track what a worker depends on, **register, then read**: [`insert`](Self::insert) each edge before
/// reading its target, and [`replace`](Self::replace) at the end to drop the old ones. An edge added after
/// the read misses any update in between.
///
/// ```
/// use kube_lockfree_core::RefIndex;
///
/// let refs: RefIndex<&str, &str> = RefIndex::new();
/// refs.replace("web", ["db-password", "tls"]);
/// refs.replace("worker", ["db-password"]);
///
/// let owners = refs.owners_of(&"db-password");
/// refs.remove_owner(&"web");
/// assert_eq!(owners.len(), 2);
/// assert!(refs.owners_of(&"tls").is_empty());
/// ```
pub struct RefIndex<Owner, Target, S = DefaultHashBuilder> {
    root: Root<RefSnapshot<Owner, Target, S>>,
    hasher: S,
}

impl<Owner, Target> RefIndex<Owner, Target> {
    /// An empty index.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<Owner, Target, S: Clone> RefIndex<Owner, Target, S> {
    /// An empty index that hashes with `hasher`.
    pub fn with_hasher(hasher: S) -> Self {
        RefSnapshot::with_hasher(hasher).into()
    }

    /// The number of edges.
    #[must_use]
    pub fn len(&self) -> usize {
        self.root.read(RefSnapshot::len)
    }

    /// Whether there are no edges.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.root.read(RefSnapshot::is_empty)
    }

    /// Both directions at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> RefSnapshot<Owner, Target, S> {
        self.root.read(RefSnapshot::clone)
    }
}

impl<Owner, Target, S> RefIndex<Owner, Target, S>
where
    Owner: Hash + Eq + Clone + Send + Sync + 'static,
    Target: Hash + Eq + Clone + Send + Sync + 'static,
    S: BuildHasher + Clone,
{
    /// The owners that refer to `target`; none for an unknown target.
    #[inline]
    #[must_use]
    pub fn owners_of<Q: Hash + Equivalent<Target> + ?Sized>(&self, target: &Q) -> SetSnapshot<Owner, S> {
        self.root.read(|index| index.owners_of(target))
    }

    /// The targets that `owner` refers to; none for an unknown owner.
    #[inline]
    #[must_use]
    pub fn targets_of<Q: Hash + Equivalent<Owner> + ?Sized>(&self, owner: &Q) -> SetSnapshot<Target, S> {
        self.root.read(|index| index.targets_of(owner))
    }

    /// Makes `targets` all that `owner` refers to, and says whether that changed anything.
    #[inline]
    pub fn replace(&self, owner: Owner, targets: impl IntoIterator<Item = Target>) -> bool {
        let targets = distinct(targets, &self.hasher);
        if self.root.read(|index| index.has_exactly(&owner, &targets)) {
            return false;
        }
        let targets = Trie::from_distinct(targets.into_iter());
        self.root.update_fairly(move |index| index.replaced(&owner, &targets))
    }

    /// Adds one edge, and says whether it is new.
    pub fn insert(&self, owner: Owner, target: Target) -> bool {
        self.root.update(|index| match index.edge(&owner, &target) {
            Some(_) => (None, false),
            None => (Some(index.linked(&owner, &target)), true),
        })
    }

    /// Removes one edge, and says whether it was there.
    pub fn remove<O, T>(&self, owner: &O, target: &T) -> bool
    where
        O: Hash + Equivalent<Owner> + ?Sized,
        T: Hash + Equivalent<Target> + ?Sized,
    {
        self.root.update(|index| match index.edge(owner, target) {
            Some((owner, target)) => (Some(index.unlinked(owner, target)), true),
            None => (None, false),
        })
    }

    /// Makes all of the batch's writes at once. Smaller writes cannot starve it: they help it finish.
    ///
    /// ```
    /// use kube_lockfree_core::{RefBatch, RefIndex};
    ///
    /// let refs: RefIndex<&str, &str> = RefIndex::from_iter([("blue", "database")]);
    /// let mut handover = RefBatch::new();
    /// handover.remove_owner("blue").replace("green", ["database", "queue"]);
    /// refs.apply(handover);
    /// assert_eq!(Vec::from_iter(refs.owners_of(&"database")), ["green"]);
    /// ```
    pub fn apply(&self, batch: RefBatch<Owner, Target>) {
        self.root.update_fairly(move |index| (index.applied(&batch), ()));
    }

    /// Removes every edge from `owner`, and returns the targets that it had.
    pub fn remove_owner<Q: Hash + Equivalent<Owner> + ?Sized>(&self, owner: &Q) -> SetSnapshot<Target, S> {
        match self.root.read(|index| Some(index.by_owner.group(owner, &self.hasher)?.key.clone())) {
            Some(owner) => self.root.update_fairly(move |index| index.without_owner(&owner)),
            None => SetSnapshot::with_hasher(self.hasher.clone()),
        }
    }

    /// Removes every edge to `target`, and returns the owners that it had.
    pub fn remove_target<Q: Hash + Equivalent<Target> + ?Sized>(&self, target: &Q) -> SetSnapshot<Owner, S> {
        match self.root.read(|index| Some(index.by_target.group(target, &self.hasher)?.key.clone())) {
            Some(target) => self.root.update_fairly(move |index| index.without_target(&target)),
            None => SetSnapshot::with_hasher(self.hasher.clone()),
        }
    }
}

impl<Owner, Target, S: Clone> From<RefSnapshot<Owner, Target, S>> for RefIndex<Owner, Target, S> {
    fn from(snapshot: RefSnapshot<Owner, Target, S>) -> Self {
        Self { hasher: snapshot.hasher.clone(), root: Root::new(snapshot) }
    }
}

/// An independent index with the same edges, in O(1).
impl<Owner, Target, S: Clone> Clone for RefIndex<Owner, Target, S> {
    fn clone(&self) -> Self {
        self.snapshot().into()
    }
}

impl<Owner, Target, S: Clone + Default> Default for RefIndex<Owner, Target, S> {
    fn default() -> Self {
        Self::with_hasher(S::default())
    }
}

impl<Owner, Target, S> Extend<(Owner, Target)> for RefIndex<Owner, Target, S>
where
    Owner: Hash + Eq + Clone,
    Target: Hash + Eq + Clone,
    S: BuildHasher + Clone,
{
    fn extend<I: IntoIterator<Item = (Owner, Target)>>(&mut self, edges: I) {
        if let Some(index) = self.snapshot().applied(&edges.into_iter().collect()) {
            *self = index.into();
        }
    }
}

impl<Owner, Target, S> FromIterator<(Owner, Target)> for RefIndex<Owner, Target, S>
where
    Owner: Hash + Eq + Clone,
    Target: Hash + Eq + Clone,
    S: BuildHasher + Clone + Default,
{
    fn from_iter<I: IntoIterator<Item = (Owner, Target)>>(edges: I) -> Self {
        let mut index = Self::default();
        index.extend(edges);
        index
    }
}

opaque_debug!(RefIndex<Owner, Target, S: Clone>, edges: |it| it.len());

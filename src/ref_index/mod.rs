//! The shared, bidirectional ref index.

mod batch;
mod edit;
mod snapshot;

pub use batch::RefBatch;
pub use snapshot::RefSnapshot;

use crate::{
    DefaultHashBuilder, Equivalent, SetSnapshot,
    multimap::MultiMap,
    root::Root,
    trie::{Trie, distinct},
};
use edit::{Outcome, Values, Write, write_all};
use smallvec::SmallVec;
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

    /// The number of edges, at the cost of [`SnapshotMap::len`](crate::SnapshotMap::len).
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
        self.root.peek(|index, pinned| index.set(index.by_target.group(target, &self.hasher, pinned)))
    }

    /// The targets that `owner` refers to; none for an unknown owner.
    #[inline]
    #[must_use]
    pub fn targets_of<Q: Hash + Equivalent<Owner> + ?Sized>(&self, owner: &Q) -> SetSnapshot<Target, S> {
        self.root.peek(|index, pinned| index.set(index.by_owner.group(owner, &self.hasher, pinned)))
    }

    /// Makes `targets` all that `owner` refers to, and says whether that changed anything.
    #[inline]
    pub fn replace(&self, owner: Owner, targets: impl IntoIterator<Item = Target>) -> bool {
        let targets: SmallVec<[Target; 3]> = targets.into_iter().collect();
        let wanted = distinct(&targets, &self.hasher);
        let is_unchanged = self.peek_targets(&owner, |_, held| {
            held.len() == wanted.len()
                && wanted.iter().all(|(hash, target)| held.find(*hash, |it| it == *target).is_some())
        });
        drop(wanted);
        !is_unchanged.unwrap_or(targets.is_empty())
            && self.write_owner(Write(owner, Values::Replace(targets))).has_changed
    }

    /// Adds one edge, and says whether it is new.
    pub fn insert(&self, owner: Owner, target: Target) -> bool {
        self.peek_edge(&owner, &target, |_, _| ()).is_none()
            && self.write_owner(Write(owner, Values::Insert(target))).has_changed
    }

    /// Removes one edge, and says whether it was there.
    pub fn remove<O, T>(&self, owner: &O, target: &T) -> bool
    where
        O: Hash + Equivalent<Owner> + ?Sized,
        T: Hash + Equivalent<Target> + ?Sized,
    {
        let write = self
            .peek_edge(owner, target, |owner, target| Write(owner.clone(), Values::Remove(target.clone())));
        write.is_some_and(|write| self.write_owner(write).has_changed)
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
        let in_place = |writes| self.write_in_place(writes, |index| (&index.by_owner, &index.by_target));
        if batch.independent().and_then(in_place).is_none() {
            self.root.update_fairly(move |index| (index.applied(&batch), ()));
        }
    }

    /// Removes every edge from `owner`, and returns the targets that it had.
    pub fn remove_owner<Q: Hash + Equivalent<Owner> + ?Sized>(&self, owner: &Q) -> SetSnapshot<Target, S> {
        let write = self.peek_targets(owner, |owner, _| Write::clearing(owner.clone()));
        let removed = write.map_or(Trie::EMPTY, |write| self.write_owner(write).replaced);
        SetSnapshot::from_parts(removed, self.hasher.clone())
    }

    /// Removes every edge to `target`, and returns the owners that it had.
    pub fn remove_target<Q: Hash + Equivalent<Target> + ?Sized>(&self, target: &Q) -> SetSnapshot<Owner, S> {
        let held = self
            .root
            .peek(|index, pinned| Some(index.by_target.group(target, &self.hasher, pinned)?.key.clone()));
        let removed = held.map_or(Trie::EMPTY, |target| self.write_target(Write::clearing(target)).replaced);
        SetSnapshot::from_parts(removed, self.hasher.clone())
    }

    /// Looks at the stored key and the targets of an owner that has any.
    #[inline]
    fn peek_targets<Q: Hash + Equivalent<Owner> + ?Sized, R>(
        &self,
        owner: &Q,
        read: impl FnOnce(&Owner, &Trie<Target>) -> R,
    ) -> Option<R> {
        self.root.peek(|index, pinned| {
            index.by_owner.group(owner, &self.hasher, pinned).map(|group| read(&group.key, &group.values))
        })
    }

    fn peek_edge<O, T, R>(&self, owner: &O, target: &T, read: impl FnOnce(&Owner, &Target) -> R) -> Option<R>
    where
        O: Hash + Equivalent<Owner> + ?Sized,
        T: Hash + Equivalent<Target> + ?Sized,
    {
        let hash = self.hasher.hash_one(target);
        self.peek_targets(owner, |owner, held| {
            Some(read(owner, held.find(hash, |it| target.equivalent(it))?))
        })?
    }

    fn write_owner(&self, write: Write<Owner, Target>) -> Outcome<Target> {
        self.write(write, |it| (&it.by_owner, &it.by_target), |it| (&mut it.by_owner, &mut it.by_target))
    }

    fn write_target(&self, write: Write<Target, Owner>) -> Outcome<Owner> {
        self.write(write, |it| (&it.by_target, &it.by_owner), |it| (&mut it.by_target, &mut it.by_owner))
    }

    fn write_in_place<K: Key, V: Key>(
        &self,
        writes: &[Write<K, V>],
        sides: fn(&RefSnapshot<Owner, Target, S>) -> Sides<'_, K, V>,
    ) -> Option<Outcome<V>> {
        self.root.update_in_place(RefSnapshot::opened, |index, transaction| {
            let (leading, mirrored) = sides(index);
            write_all(&mut transaction.on(leading), &mut transaction.on(mirrored), writes, &self.hasher)
        })
    }

    /// Writes in place, or else a copy.
    fn write<K: Key, V: Key>(
        &self,
        write: Write<K, V>,
        sides: fn(&RefSnapshot<Owner, Target, S>) -> Sides<'_, K, V>,
        sides_mut: impl Fn(&mut RefSnapshot<Owner, Target, S>) -> (&mut MultiMap<K, V>, &mut MultiMap<V, K>)
        + Send
        + Sync
        + 'static,
    ) -> Outcome<V> {
        let write = [write];
        if let Some(outcome) = self.write_in_place(&write, sides) {
            return outcome;
        }
        self.root.update_fairly(move |index| {
            let mut next = index.clone();
            let (leading, mirrored) = sides_mut(&mut next);
            let outcome = write_all(leading, mirrored, &write, &index.hasher);
            (outcome.has_changed.then_some(next), outcome)
        })
    }
}

/// The direction that a write is of, and then the other.
type Sides<'a, K, V> = (&'a MultiMap<K, V>, &'a MultiMap<V, K>);

/// An owner or a target.
trait Key: Hash + Eq + Clone + Send + Sync + 'static {}

impl<T: Hash + Eq + Clone + Send + Sync + 'static> Key for T {}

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

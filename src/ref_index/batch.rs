//! Several writes to a ref index, held as data so that any thread can finish them.

use super::{
    RefSnapshot,
    edit::{Values, Write, write_all},
};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// Writes that [`RefIndex::apply`](crate::RefIndex::apply) makes in order, as one step.
#[derive_where(Default)]
#[must_use = "a batch does nothing until it is applied"]
pub struct RefBatch<Owner, Target> {
    closed: Vec<Stage<Owner, Target>>,
    open: Vec<Write<Owner, Target>>,
}

/// Writes, and then the removal of a target, which needs all of them to be made.
type Stage<Owner, Target> = (Vec<Write<Owner, Target>>, [Write<Target, Owner>; 1]);

impl<Owner, Target> RefBatch<Owner, Target> {
    /// A batch with no writes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a write that makes `targets` all that `owner` refers to.
    pub fn replace(&mut self, owner: Owner, targets: impl IntoIterator<Item = Target>) -> &mut Self {
        self.with(owner, Values::Replace(targets.into_iter().collect()))
    }

    /// Adds a write that adds one edge.
    pub fn insert(&mut self, owner: Owner, target: Target) -> &mut Self {
        self.with(owner, Values::Insert(target))
    }

    /// Adds a write that removes one edge, if it is there.
    pub fn remove(&mut self, owner: Owner, target: Target) -> &mut Self {
        self.with(owner, Values::Remove(target))
    }

    /// Adds a write that removes every edge from `owner`.
    pub fn remove_owner(&mut self, owner: Owner) -> &mut Self {
        self.replace(owner, [])
    }

    /// Adds a write that removes every edge to `target`.
    pub fn remove_target(&mut self, target: Target) -> &mut Self {
        self.closed.push((std::mem::take(&mut self.open), [Write::clearing(target)]));
        self
    }

    /// Its writes, if none depends on the others' having been made.
    pub(super) fn independent(&self) -> Option<&[Write<Owner, Target>]> {
        self.closed.is_empty().then_some(&self.open)
    }

    fn len(&self) -> usize {
        self.closed.iter().map(|(writes, _)| writes.len() + 1).sum::<usize>() + self.open.len()
    }

    fn with(&mut self, owner: Owner, edit: Values<Target>) -> &mut Self {
        self.open.push(Write(owner, edit));
        self
    }
}

impl<Owner, Target, S> RefSnapshot<Owner, Target, S>
where
    Owner: Hash + Eq + Clone,
    Target: Hash + Eq + Clone,
    S: BuildHasher + Clone,
{
    /// `None` if no write changed anything.
    pub(super) fn applied(&self, batch: &RefBatch<Owner, Target>) -> Option<Self> {
        let (mut next, mut has_changed) = (self.clone(), false);
        let Self { by_owner, by_target, hasher } = &mut next;
        for (writes, removal) in &batch.closed {
            has_changed |= write_all(by_owner, by_target, writes, hasher).has_changed;
            has_changed |= write_all(by_target, by_owner, removal, hasher).has_changed;
        }
        (write_all(by_owner, by_target, &batch.open, hasher).has_changed || has_changed).then_some(next)
    }
}

impl<Owner, Target> Extend<(Owner, Target)> for RefBatch<Owner, Target> {
    fn extend<I: IntoIterator<Item = (Owner, Target)>>(&mut self, edges: I) {
        self.open.extend(edges.into_iter().map(|(owner, target)| Write(owner, Values::Insert(target))));
    }
}

impl<Owner, Target> FromIterator<(Owner, Target)> for RefBatch<Owner, Target> {
    fn from_iter<I: IntoIterator<Item = (Owner, Target)>>(edges: I) -> Self {
        let mut batch = Self::new();
        batch.extend(edges);
        batch
    }
}

opaque_debug!(RefBatch<Owner, Target>, writes: |it| it.len());

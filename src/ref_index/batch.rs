//! Several writes to a ref index, held as data so that any thread can finish them.

use super::RefSnapshot;
use crate::{
    multimap::{Group, Link},
    trie::{Editor, Route, Trie, distinct, routes},
};
use derive_where::derive_where;
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash};

/// Writes that [`RefIndex::apply`](crate::RefIndex::apply) makes in order, as one step.
#[derive_where(Default)]
#[must_use = "a batch does nothing until it is applied"]
pub struct RefBatch<Owner, Target> {
    /// Each ends with the removal of a target, which needs all the writes before it to be made.
    closed: Vec<(Vec<Write<Owner, Target>>, Target)>,
    open: Vec<Write<Owner, Target>>,
}

struct Write<Owner, Target>(Owner, Edit<Target>);

enum Edit<Target> {
    Replace(SmallVec<[Target; 3]>),
    Insert(Target),
    Remove(Target),
}

impl<Owner, Target> RefBatch<Owner, Target> {
    /// A batch with no writes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a write that makes `targets` all that `owner` refers to.
    pub fn replace(&mut self, owner: Owner, targets: impl IntoIterator<Item = Target>) -> &mut Self {
        self.with(owner, Edit::Replace(targets.into_iter().collect()))
    }

    /// Adds a write that adds one edge.
    pub fn insert(&mut self, owner: Owner, target: Target) -> &mut Self {
        self.with(owner, Edit::Insert(target))
    }

    /// Adds a write that removes one edge, if it is there.
    pub fn remove(&mut self, owner: Owner, target: Target) -> &mut Self {
        self.with(owner, Edit::Remove(target))
    }

    /// Adds a write that removes every edge from `owner`.
    pub fn remove_owner(&mut self, owner: Owner) -> &mut Self {
        self.replace(owner, [])
    }

    /// Adds a write that removes every edge to `target`.
    pub fn remove_target(&mut self, target: Target) -> &mut Self {
        self.closed.push((std::mem::take(&mut self.open), target));
        self
    }

    fn len(&self) -> usize {
        self.closed.iter().map(|(writes, _)| writes.len() + 1).sum::<usize>() + self.open.len()
    }

    fn with(&mut self, owner: Owner, edit: Edit<Target>) -> &mut Self {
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
        for (writes, target) in &batch.closed {
            has_changed |= next.write_all(writes);
            let removed = next.by_target.clear(target, &mut next.by_owner, &self.hasher).len();
            next.edges -= removed;
            has_changed |= removed > 0;
        }
        (next.write_all(&batch.open) || has_changed).then_some(next)
    }

    /// Edits each owner's targets in one descent, and then their mirror images in another.
    fn write_all(&mut self, writes: &[Write<Owner, Target>]) -> bool {
        let hasher = &self.hasher;
        let rehash = |target: &Target| hasher.hash_one(target);
        let by_owner = routes(writes.iter().map(|write| hasher.hash_one(&write.0)));
        let by_owner = Vec::from_iter(by_owner.into_iter().map(|(route, at)| (route, (route, at))));
        // The owner, the target and its hash, and whether the edge is gained.
        let mut edges: Vec<((Route, &Owner), u64, Target, bool)> = Vec::new();
        let mut apply = |owner: (Route, _), edit: &Edit<Target>, held: &mut Trie<Target>| match edit {
            Edit::Replace(targets) => {
                let targets = distinct(targets, hasher);
                let is_held = |hash: u64, target: &Target| held.find(hash, |it| it == target).is_some();
                let earlier = edges.len();
                let gained = targets.iter().filter(|(hash, target)| !is_held(*hash, target));
                edges.extend(gained.map(|(hash, target)| (owner, *hash, Target::clone(target), true)));
                if edges.len() > earlier || targets.len() < held.len() {
                    let new = Trie::from_distinct(targets.into_iter().map(|(hash, it)| (hash, it.clone())));
                    let old = held.iter().map(|target| (rehash(target), target));
                    let lost = old.filter(|(hash, target)| new.find(*hash, |it| it == *target).is_none());
                    edges.extend(lost.map(|(hash, target)| (owner, hash, target.clone(), false)));
                    *held = new;
                }
            }
            Edit::Insert(target) | Edit::Remove(target) => {
                let (hash, is_gained) = (rehash(target), matches!(edit, Edit::Insert(_)));
                match (held.find(hash, |it| it == target).is_some(), is_gained) {
                    (false, true) => held.add(hash, target.clone(), &rehash),
                    (true, false) => held.replace(hash, |it| it == target, None),
                    _ => return,
                }
                edges.push((owner, hash, target.clone(), is_gained));
            }
        };
        let editor = Editor {
            rehash: |group: &Group<Owner, Target>| hasher.hash_one(&group.key),
            prefetch: Group::prefetch,
            is_for: |&(_, at): &(Route, usize), group: &Group<Owner, Target>| writes[at].0 == group.key,
            apply: |&(route, at): &(Route, usize), group: Option<Group<Owner, Target>>| {
                let Write(owner, edit) = &writes[at];
                let mut group =
                    group.unwrap_or_else(|| Group { key: Owner::clone(owner), values: Trie::Empty });
                apply((route, owner), edit, &mut group.values);
                (!group.values.is_empty()).then_some(group)
            },
        };
        self.by_owner.0.edit_all(&by_owner, editor);

        let gained = edges.iter().filter(|(.., is_gained)| *is_gained).count();
        self.edges = self.edges + gained - (edges.len() - gained);
        let links = edges.iter().map(|(owner, hash, target, is_gained)| Link {
            key: (Route::of(*hash), target),
            value: *owner,
            is_gained: *is_gained,
        });
        self.by_target.relink(links.collect(), hasher);
        !edges.is_empty()
    }
}

impl<Owner, Target> Extend<(Owner, Target)> for RefBatch<Owner, Target> {
    fn extend<I: IntoIterator<Item = (Owner, Target)>>(&mut self, edges: I) {
        self.open.extend(edges.into_iter().map(|(owner, target)| Write(owner, Edit::Insert(target))));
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

//! A trie's inner node, and the counts that it keeps of what is below it.
//!
//! Writes in place would all have to write the root's count, so they keep none. A count is worked out when somebody asks
//! for it, and stays true because counting seals every slot on the way. Threads that race to count store the same number.

use super::{
    NARROW, WIDE,
    raw::{Branch, Counts, Node, Slot, Subtrie, Trie},
};
use std::{
    array,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

const UNCOUNTED: usize = usize::MAX;

/// `width` is a power of two.
#[inline]
pub(super) fn child_index(hash: u64, shift: u32, width: usize) -> usize {
    (hash >> shift) as usize & (width - 1)
}

impl Counts {
    fn new(len: usize) -> Self {
        Self { len: AtomicUsize::new(len), weight: AtomicUsize::new(UNCOUNTED) }
    }
}

impl<'a, T, const CAPACITY: usize> Branch<'a, T, CAPACITY> {
    #[inline]
    pub(super) fn slot(self, hash: u64, shift: u32) -> &'a Slot<T, CAPACITY> {
        &self.slots[child_index(hash, shift, self.slots.len())]
    }

    /// A closed branch of the same width. `copy` keeps the number of items.
    pub(super) fn copied(
        self,
        copy: impl Fn(Subtrie<'a, T, CAPACITY>) -> Trie<T, CAPACITY>,
    ) -> Trie<T, CAPACITY> {
        self.slots.iter().for_each(Slot::prefetch);
        let counts = Counts::new(self.counts.len.load(Relaxed));
        let slot = |at: usize| Slot::new(copy(self.slots[at].seal()), true);
        match self.slots.len() {
            NARROW => Trie::branch::<NARROW>(counts, array::from_fn(slot), false),
            _ => Trie::branch::<WIDE>(counts, array::from_fn(slot), false),
        }
    }
}

impl<T, const CAPACITY: usize> Subtrie<'_, T, CAPACITY> {
    /// An open branch with the same children, which are closed. `None` unless this is a wide branch.
    pub(super) fn opened(self) -> Option<Trie<T, CAPACITY>> {
        let slots: &[Slot<T, CAPACITY>; WIDE] = self.slots().try_into().ok()?;
        slots.iter().for_each(Slot::prefetch);
        let slots = slots.each_ref().map(|slot| Slot::new(slot.seal().to_owned(), false));
        Some(Trie::branch(Counts::new(UNCOUNTED), slots, true))
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.counted().unwrap_or_else(|| self.count(&|counts| &counts.len, &<[T]>::len))
    }

    /// `None` if there are more than `most` items. It looks at no more than that many leaves.
    pub(super) fn len_up_to(self, most: usize) -> Option<usize> {
        match self.counted() {
            Some(len) => (len <= most).then_some(len),
            None => self.children().try_fold(0, |len, child| Some(len + child.len_up_to(most - len)?)),
        }
    }

    #[inline]
    fn counted(self) -> Option<usize> {
        match self.node() {
            Node::Branch(branch) => Some(branch.counts.len.load(Relaxed)).filter(|len| *len != UNCOUNTED),
            _ => Some(self.items().len()),
        }
    }

    fn count(self, which: &impl Fn(&Counts) -> &AtomicUsize, of_leaf: &impl Fn(&[T]) -> usize) -> usize {
        let Node::Branch(branch) = self.node() else { return of_leaf(self.items()) };
        let count = which(branch.counts);
        if count.load(Relaxed) == UNCOUNTED {
            branch.slots.iter().for_each(Slot::prefetch);
            count.store(self.children().map(|child| child.count(which, of_leaf)).sum(), Relaxed);
        }
        count.load(Relaxed)
    }
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    pub(super) fn of_children<const WIDTH: usize>(children: [Self; WIDTH]) -> Self {
        let counts = Counts::new(children.iter().map(Self::len).sum());
        Self::branch(counts, children.map(|child| Slot::new(child, true)), false)
    }

    /// The sum of the items' weights. A trie must always be weighed by the same function.
    pub(crate) fn weight(&self, weigh: impl Fn(&T) -> usize) -> usize {
        self.borrow().count(&|counts| &counts.weight, &|items| items.iter().map(&weigh).sum())
    }

    /// Edits the children of this branch that the hashes lead to. It is copied first if it is shared.
    #[inline]
    pub(super) fn edit_children<E>(
        &mut self,
        shift: u32,
        edits: impl IntoIterator<Item = (u64, E)>,
        mut edit: impl FnMut(&mut Self, E),
    ) {
        if self.unique().is_none()
            && let Node::Branch(shared) = self.node()
        {
            *self = shared.copied(Subtrie::to_owned);
        }
        let (counts, slots) = self.unique().expect("only a branch has children, and nobody shares a new one");
        // They stay uncounted if `edit` panics.
        let mut len = std::mem::replace(counts, Counts::new(UNCOUNTED)).len.into_inner();
        for (hash, of_child) in edits {
            slots[child_index(hash, shift, slots.len())].edit(|child| {
                let before = child.borrow().counted();
                edit(child, of_child);
                len = match (len, before, child.borrow().counted()) {
                    (..UNCOUNTED, Some(before), Some(after)) => len - before + after,
                    _ => UNCOUNTED,
                };
            });
        }
        *counts.len.get_mut() = len;
    }
}

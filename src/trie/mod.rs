//! A hash trie whose leaves are small arrays. It is a persistent value, and can also be written in place.
//!
//! It knows nothing of keys: callers pass a hash and a test for the item they mean. An edit of a value copies the nodes
//! that are shared and changes the other branches directly. `batch.rs` makes many edits in one descent, and
//! `in_place.rs` lets threads edit one trie at once.
//!
//! A full leaf becomes a *twig*: a narrow branch whose children are leaves. Going straight to a wide one would leave one
//! item in each.

mod batch;
mod branch;
mod build;
mod distinct;
mod edit;
mod in_place;
mod iter;
mod leaf;
mod prefetch;
mod raw;
mod unshared;

pub(crate) use batch::{Edit, Editor, Route, Routes, routes};
pub(crate) use distinct::distinct;
pub(crate) use edit::Part;
pub(crate) use in_place::{Attempt, Transaction};
pub(crate) use iter::{IntoIter, Iter, public_iterator};
pub(crate) use prefetch::{prefetch, prefetch_counts, prefetch_key};
pub(crate) use raw::{Pinned, Subtrie, Trie, pin};

use leaf::Draft;
use raw::{Branch, Node, Slot};

const SMALL: usize = 16;

/// The bits of a hash that each level uses up. Each slot is an atomic, so the loom models have fewer.
const BITS: u32 = if cfg!(loom_model) { 2 } else { 4 };
const WIDE: usize = 1 << BITS;
const NARROW: usize = 1 << (BITS / 2);

/// Leaves this deep never split: their items have equal hashes.
const PATH_BITS: u32 = u64::BITS;

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.borrow().len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        match self.node() {
            Node::Empty => true,
            Node::Leaf(_) => false,
            Node::Branch(_) => self.borrow().len_up_to(0).is_some(),
        }
    }

    #[inline]
    pub(crate) fn find(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<&T> {
        self.borrow().find(0, hash, is_it)
    }

    /// A trie of the same shape. `map` must keep each item's hash.
    pub(crate) fn map(&self, map: &impl Fn(&T) -> T) -> Self {
        self.borrow().map(map)
    }

    #[inline]
    fn node(&self) -> Node<'_, T, CAPACITY> {
        self.borrow().node()
    }

    #[inline]
    fn drafted(fill: impl FnOnce(&mut Draft<T, CAPACITY>)) -> Self {
        let mut draft = Draft::new();
        fill(&mut draft);
        draft.finish()
    }
}

impl<T, const CAPACITY: usize> Clone for Trie<T, CAPACITY> {
    #[inline]
    fn clone(&self) -> Self {
        self.borrow().to_owned()
    }
}

impl<T, const CAPACITY: usize> Default for Trie<T, CAPACITY> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<'a, T, const CAPACITY: usize> Subtrie<'a, T, CAPACITY> {
    /// `shift` is the number of bits that the levels above have used.
    #[inline]
    fn find(mut self, mut shift: u32, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<&'a T> {
        loop {
            match self.node() {
                Node::Empty => return None,
                Node::Leaf(leaf) => return leaf.position(hash, is_it).map(|at| &leaf.items[at]),
                Node::Branch(branch) => self = branch.slot(hash, shift).seal(),
            }
            shift += BITS;
        }
    }

    fn map(self, map: &impl Fn(&T) -> T) -> Trie<T, CAPACITY> {
        match self.node() {
            Node::Empty => Trie::EMPTY,
            Node::Leaf(leaf) => {
                Trie::drafted(|draft| leaf.tagged().for_each(|(tag, item)| draft.push(tag, map(item))))
            }
            Node::Branch(branch) => branch.copied(|child| child.map(map)),
        }
    }

    #[inline]
    fn slots(self) -> &'a [Slot<T, CAPACITY>] {
        if let Node::Branch(Branch { slots, .. }) = self.node() { slots } else { &[] }
    }

    #[inline]
    fn children(self) -> impl Iterator<Item = Self> {
        self.slots().iter().map(Slot::seal)
    }

    /// Empty for a branch.
    #[inline]
    fn items(self) -> &'a [T] {
        if let Node::Leaf(leaf) = self.node() { leaf.items } else { &[] }
    }
}

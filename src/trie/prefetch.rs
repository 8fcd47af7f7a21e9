//! Asks early for the memory that an edit will touch.
//!
//! Copying a node counts a reference to each of its children or items. Those atomic increments would miss the
//! cache one after the other, where prefetches miss it together.

use super::{BITS, Node, Slot, Subtrie, Trie, raw::prefetch_address};
use prefetch_index::prefetch_index;
use smallvec::SmallVec;
use std::{
    hash::{Hash, Hasher},
    ptr, slice,
};

/// The most paths that are fetched at once. More would push the first ones out of the cache.
pub(super) const MOST_PATHS: usize = 128;

#[inline]
pub(crate) fn prefetch<T>(value: &T) {
    prefetch_index(slice::from_ref(value), 0);
}

/// Fetches the counts of the std `Arc` that `value` may be in, which lie just before it.
#[inline]
pub(crate) fn prefetch_counts<T: ?Sized>(value: &T) {
    prefetch_address(ptr::from_ref(value).addr().wrapping_sub(2 * size_of::<usize>()));
}

/// Fetches what a key points to, which only its `Hash` can tell.
#[inline]
pub(crate) fn prefetch_key(key: &impl Hash) {
    key.hash(&mut Prefetcher);
}

struct Prefetcher;

impl Hasher for Prefetcher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        prefetch_counts(bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// Fetches this node's reference count.
    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch_address(self.borrow().address());
    }
}

impl<T, const CAPACITY: usize> Subtrie<'_, T, CAPACITY> {
    /// Fetches what an edit at `hash` will touch.
    #[inline]
    pub(super) fn prefetch_path(mut self, mut shift: u32, hash: u64, prefetch_item: impl Fn(&T)) {
        while let Node::Branch(branch) = self.node() {
            (self, shift) = (branch.slot(hash, shift).seal(), shift + BITS);
            self.prefetch_contents();
        }
        self.items().iter().for_each(prefetch_item);
    }

    /// Fetches sorted paths level by level, and passes the items at their ends to `prefetch_item`.
    pub(super) fn prefetch_paths(
        self,
        shift: u32,
        hashes: impl Iterator<Item = u64>,
        prefetch_item: &impl Fn(&T),
    ) {
        let mut paths: SmallVec<[(Self, u64); MOST_PATHS]> = hashes.map(|hash| (self, hash)).collect();
        for shift in (shift..).step_by(BITS as usize) {
            let mut last: usize = 0;
            paths.retain(|(node, hash)| {
                if std::mem::replace(&mut last, node.address()) != node.address() {
                    node.slots().iter().for_each(Slot::prefetch);
                    node.items().iter().for_each(prefetch_item);
                }
                let Node::Branch(branch) = node.node() else { return false };
                *node = branch.slot(*hash, shift).seal();
                node.prefetch_contents();
                true
            });
            if paths.is_empty() {
                return;
            }
        }
    }

    #[inline]
    pub(super) fn prefetch_contents(self) {
        prefetch_address(self.address());
        match self.node() {
            Node::Empty => {}
            Node::Leaf(leaf) => leaf.prefetch_items(),
            Node::Branch(branch) => branch.slots.iter().rev().step_by(8).for_each(prefetch),
        }
    }
}

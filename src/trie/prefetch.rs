//! Asks early for the memory that an edit will touch.
//!
//! Copying a node counts a reference to each of its children or items. Those atomic increments would miss the
//! cache one after the other, where prefetches miss it together.

use super::{BITS, Trie};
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
    let (start, counts) = (ptr::from_ref(value).addr(), 2 * size_of::<usize>());
    let origin: &[u8] = &[];
    prefetch_index(origin, start.wrapping_sub(counts).wrapping_sub(origin.as_ptr().addr()));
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
        match self {
            Self::Empty => {}
            Self::Leaf(leaf) => leaf.prefetch(),
            Self::Twig(twig) => prefetch(&**twig),
            Self::Branch(branch) => prefetch(&**branch),
        }
    }

    /// Fetches what an edit at `hash` will touch.
    #[inline]
    pub(crate) fn prefetch_path(&self, hash: u64, prefetch_item: impl Fn(&T)) {
        let (mut node, mut shift) = (self, 0);
        loop {
            node = match node {
                Self::Empty | Self::Leaf(_) => return node.items().iter().for_each(prefetch_item),
                Self::Twig(twig) => twig.child(hash, shift),
                Self::Branch(branch) => branch.child(hash, shift),
            };
            node.prefetch_contents();
            shift += BITS;
        }
    }

    /// Fetches sorted paths level by level, and passes the items at their ends to `prefetch_item`.
    pub(super) fn prefetch_paths(
        &self,
        shift: u32,
        hashes: impl Iterator<Item = u64>,
        prefetch_item: &impl Fn(&T),
    ) {
        let mut paths: SmallVec<[(&Self, u64); MOST_PATHS]> = hashes.map(|hash| (self, hash)).collect();
        for shift in (shift..).step_by(BITS as usize) {
            let mut last: Option<&Self> = None;
            paths.retain(|(node, hash)| {
                if !last.replace(node).is_some_and(|last| ptr::eq(last, *node)) {
                    node.children().iter().for_each(Self::prefetch);
                    node.items().iter().for_each(prefetch_item);
                }
                *node = match node {
                    Self::Empty | Self::Leaf(_) => return false,
                    Self::Twig(twig) => twig.child(*hash, shift),
                    Self::Branch(branch) => branch.child(*hash, shift),
                };
                node.prefetch_contents();
                true
            });
            if paths.is_empty() {
                return;
            }
        }
    }

    #[inline]
    fn prefetch_contents(&self) {
        match self {
            Self::Empty => {}
            Self::Leaf(leaf) => leaf.prefetch_items(),
            _ => self.children().iter().step_by(3).for_each(prefetch),
        }
    }

    #[inline]
    fn items(&self) -> &[T] {
        if let Self::Leaf(leaf) = self { leaf.items() } else { &[] }
    }
}

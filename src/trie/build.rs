//! Builds a trie from its leaves up, allocating each node once.

use super::{BITS, NARROW, PATH_BITS, SMALL, Trie, WIDE, branch::child_index, leaf};
use smallvec::SmallVec;

/// Distinct items with their hashes.
pub(super) type Hashed<T> = Vec<(u64, T)>;

/// Sorts `items` so that those of each subtree below `shift` lie together, and parts them from their hashes.
fn in_order<T>(shift: u32, mut items: Hashed<T>) -> (SmallVec<[u64; 64]>, impl Iterator<Item = T>) {
    items.sort_unstable_by_key(|(hash, _)| hash.unbounded_shr(shift).reverse_bits());
    (items.iter().map(|(hash, _)| *hash).collect(), items.into_iter().map(|(_, item)| item))
}

fn siblings(hashes: &[u64], shift: u32, width: usize) -> impl Iterator<Item = &[u64]> {
    hashes.chunk_by(move |a, b| child_index(*a, shift, width) == child_index(*b, shift, width))
}

impl<T, const CAPACITY: usize> Trie<T, CAPACITY> {
    /// A trie of distinct items and their hashes.
    pub(crate) fn from_distinct(items: impl ExactSizeIterator<Item = (u64, T)>) -> Self {
        if items.len() <= CAPACITY { Self::leaf_of(items) } else { Self::build(0, items.collect()) }
    }

    pub(super) fn build(shift: u32, items: Hashed<T>) -> Self {
        let (hashes, mut items) = in_order(shift, items);
        Self::subtree(shift, &hashes, &mut items)
    }

    /// A wide branch, however few the items are.
    pub(crate) fn widened(shift: u32, items: Hashed<T>) -> Self {
        let (hashes, mut items) = in_order(shift, items);
        Self::spread::<WIDE>(shift, &hashes, &mut items)
    }

    pub(crate) fn hashed(&self, rehash: &impl Fn(&T) -> u64) -> Hashed<T>
    where
        T: Clone,
    {
        self.iter().map(|item| (rehash(item), item.clone())).collect()
    }

    fn leaf_of(items: impl Iterator<Item = (u64, T)>) -> Self {
        Self::drafted(|draft| items.for_each(|(hash, item)| draft.push(leaf::tag(hash), item)))
    }

    fn subtree(shift: u32, hashes: &[u64], items: &mut impl Iterator<Item = T>) -> Self {
        if hashes.len() <= CAPACITY || shift >= PATH_BITS {
            Self::leaf_of(hashes.iter().copied().zip(items))
        } else if CAPACITY >= SMALL && siblings(hashes, shift, NARROW).all(|hashes| hashes.len() <= CAPACITY)
        {
            Self::spread::<NARROW>(shift, hashes, items)
        } else {
            Self::spread::<WIDE>(shift, hashes, items)
        }
    }

    fn spread<const WIDTH: usize>(shift: u32, hashes: &[u64], items: &mut impl Iterator<Item = T>) -> Self {
        let mut children: [Self; WIDTH] = std::array::from_fn(|_| Self::EMPTY);
        for hashes in siblings(hashes, shift, WIDTH) {
            children[child_index(hashes[0], shift, WIDTH)] = Self::subtree(shift + BITS, hashes, items);
        }
        Self::of_children(children)
    }
}

//! A trie's leaf: a few items in one allocation, behind one byte of each item's hash.

use super::raw::{Leaf, Trie};
use prefetch_index::prefetch_index;
use smallvec::SmallVec;

const CACHE_LINE: usize = 64;
const MOST_LINES_FETCHED: usize = 5;

pub(super) fn tag(hash: u64) -> u8 {
    (hash >> (u64::BITS - 8)) as u8
}

/// Only a leaf of items with equal hashes, and so equal tags, exceeds `CAPACITY`.
impl<'a, T, const CAPACITY: usize> Leaf<'a, T, CAPACITY> {
    #[inline]
    pub(super) fn tagged(self) -> impl Iterator<Item = (u8, &'a T)> {
        self.items.iter().enumerate().map(move |(at, item)| (self.tags[at.min(CAPACITY - 1)], item))
    }

    #[inline]
    pub(super) fn position(self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<usize> {
        const GROUP: usize = size_of::<u128>();
        const ONES: u128 = u128::MAX / 0xff;
        self.prefetch_items();
        if self.items.len() > CAPACITY {
            return self.items.iter().position(is_it);
        }
        for (group, tags) in self.tags.chunks(GROUP).enumerate() {
            let mut padded = [0; GROUP];
            padded[..tags.len()].copy_from_slice(tags);
            // Flags every byte that equals the tag, and now and then its neighbour, without a branch.
            let difference = u128::from_le_bytes(padded) ^ (ONES * u128::from(tag(hash)));
            let mut candidates = difference.wrapping_sub(ONES) & !difference & (ONES << 7);
            while candidates != 0 {
                let at = group * GROUP + candidates.trailing_zeros() as usize / 8;
                if is_it(self.items.get(at)?) {
                    return Some(at);
                }
                candidates &= candidates - 1;
            }
        }
        None
    }

    /// Fetches a typical leaf's items beside its tags, where waiting for the tags would miss twice in a row.
    #[inline]
    pub(super) fn prefetch_items(self) {
        let lines = (size_of::<T>() * CAPACITY * 2 / 3 / CACHE_LINE).min(MOST_LINES_FETCHED);
        (1..=lines).for_each(|line| {
            prefetch_index(self.items, (line * CACHE_LINE - CACHE_LINE / 2) / size_of::<T>())
        });
    }
}

/// A leaf's items, gathered first so that a panicking `Clone` leaks no half-built leaf.
pub(super) struct Draft<T, const CAPACITY: usize> {
    tags: [u8; CAPACITY],
    items: SmallVec<[T; CAPACITY]>,
}

impl<T, const CAPACITY: usize> Draft<T, CAPACITY> {
    #[inline]
    pub(super) fn new() -> Self {
        Self { tags: [0; CAPACITY], items: SmallVec::new() }
    }

    #[inline]
    pub(super) fn push(&mut self, tag: u8, item: T) {
        self.tags[self.items.len().min(CAPACITY - 1)] = tag;
        self.items.push(item);
    }

    /// By reference, because moving a draft copies all of its capacity.
    #[inline]
    pub(super) fn finish(&mut self) -> Trie<T, CAPACITY> {
        if self.items.is_empty() { Trie::EMPTY } else { Trie::leaf(self.tags, self.items.drain(..)) }
    }
}

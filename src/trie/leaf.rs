//! A trie's leaf: a few items in one allocation, behind one byte of each item's hash.

use derive_where::derive_where;
use prefetch_index::prefetch_index;
use smallvec::SmallVec;
use triomphe::ThinArc;

const CACHE_LINE: usize = 64;
const MOST_LINES_FETCHED: usize = 5;

/// Only a leaf of items with equal hashes, and so equal tags, exceeds `CAPACITY`.
#[derive_where(Clone)]
pub(crate) struct Leaf<T, const CAPACITY: usize>(ThinArc<[u8; CAPACITY], T>);

pub(super) fn tag(hash: u64) -> u8 {
    (hash >> (u64::BITS - 8)) as u8
}

impl<T, const CAPACITY: usize> Leaf<T, CAPACITY> {
    #[inline]
    pub(super) fn items(&self) -> &[T] {
        &self.0.slice
    }

    #[inline]
    pub(super) fn tagged(&self) -> impl Iterator<Item = (u8, &T)> {
        let tags = &self.0.header.header;
        self.items().iter().enumerate().map(|(at, item)| (tags[at.min(CAPACITY - 1)], item))
    }

    #[inline]
    pub(super) fn position(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<usize> {
        const ONES: u128 = u128::MAX / 0xff;
        let items = self.items();
        self.prefetch_items();
        if items.len() > CAPACITY {
            return items.iter().position(is_it);
        }
        for (group, tags) in self.0.header.header.as_chunks().0.iter().enumerate() {
            // Flags every byte that equals the tag, and now and then its neighbour, without a branch.
            let difference = u128::from_le_bytes(*tags) ^ (ONES * u128::from(tag(hash)));
            let mut candidates = difference.wrapping_sub(ONES) & !difference & (ONES << 7);
            while candidates != 0 {
                let at = group * tags.len() + candidates.trailing_zeros() as usize / 8;
                if is_it(items.get(at)?) {
                    return Some(at);
                }
                candidates &= candidates - 1;
            }
        }
        None
    }

    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch_index(self.0.header.header.as_slice(), 0);
    }

    /// Fetches a typical leaf's items beside its tags, where waiting for the tags would miss twice in a row.
    #[inline]
    pub(super) fn prefetch_items(&self) {
        let lines = (size_of::<T>() * CAPACITY * 2 / 3 / CACHE_LINE).min(MOST_LINES_FETCHED);
        (1..=lines).for_each(|line| {
            prefetch_index(self.items(), (line * CACHE_LINE - CACHE_LINE / 2) / size_of::<T>())
        });
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.0.as_ptr() == other.0.as_ptr()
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
    pub(super) fn finish(&mut self) -> Option<Leaf<T, CAPACITY>> {
        (!self.items.is_empty()).then(|| Leaf(ThinArc::from_header_and_iter(self.tags, self.items.drain(..))))
    }
}

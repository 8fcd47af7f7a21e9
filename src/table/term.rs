//! Short stand-ins for "has this key in that index".

use foldhash::{SharedSeed, quality::SeedableRandomState};
use std::{
    hash::{BuildHasher, Hash},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// A randomly seeded hash of a key and of what it is a key of.
///
/// Terms only find candidates. Results are checked against the rows, so a collision can wake a reader
/// needlessly, but never gives a wrong answer or misses a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u64);

const UNPOSTED: u64 = 1;

impl Term {
    /// Carried by each row on which an index has failed. It sorts last, and is not posted.
    pub(super) const FAILED: Self = Self(u64::MAX);

    /// The term for a key that belongs to no index, such as a UID.
    #[must_use]
    pub fn of(key: impl Hash) -> Self {
        TermSpace::FACTS.term(key)
    }

    /// A variant that rows carry and dependencies can be filed under, but that costs no posting.
    pub(super) fn unposted(self) -> Self {
        Self(self.0 | UNPOSTED)
    }

    pub(super) fn bucket(self, buckets: usize) -> usize {
        (self.0 >> 32) as usize % buckets
    }

    pub(crate) fn is_posted(self) -> bool {
        self.0 & UNPOSTED == 0
    }
}

/// Keeps the terms of one index or table apart from those of every other. A later one is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TermSpace(u64);

impl TermSpace {
    /// For the namespace of an [`ObjectKey`](crate::ObjectKey), by which every table with such keys is indexed.
    pub(super) const NAMESPACES: Self = Self(0);

    /// For the [facts](super::Fact) by which every mirror is indexed.
    pub(super) const FACTS: Self = Self(1);

    /// Whether it is one of those two, which can be known even of a row that has an error.
    pub(crate) fn is_built_in(self) -> bool {
        self <= Self::FACTS
    }

    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(2);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// The term for `key` in this space.
    #[must_use]
    pub fn term(self, key: impl Hash) -> Term {
        let hasher = SeedableRandomState::with_seed(0, SharedSeed::global_random());
        Term(hasher.hash_one((self, key)) & !UNPOSTED)
    }
}

//! An index of rows that are themselves conditions, such as selectors: which of them may these facts satisfy?
//!
//! A row needs several things, and each *need* is met by any one of some facts. The row is filed under a single need,
//! as whatever satisfies the row must meet that one. Any choice is correct, so it takes the need that the fewest rows
//! have had. Otherwise rows that all need `env=prod` could be candidates of every lookup.

use super::{
    index::Indexer,
    query::Query,
    term::{Term, TermSpace},
};
use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

const COUNTERS: usize = 1024;

/// About how often each fact was needed. It is a hint, so loom need not see it.
struct Popularity(Box<[AtomicU64]>);

impl Popularity {
    /// Counts these facts, and gives their earlier counts' sum.
    fn count(&self, facts: &[Term]) -> u64 {
        facts.iter().map(|fact| self.0[fact.bucket(COUNTERS)].fetch_add(1, Relaxed)).sum()
    }
}

/// From [`Table::add_reverse_index`](super::Table::add_reverse_index).
#[doc(hidden)]
pub struct ReverseIndex<V>(pub(super) Indexer<V>);

impl<V> ReverseIndex<V> {
    pub(super) fn new(needs_of: impl Fn(&V) -> Option<Vec<Vec<Term>>> + Send + Sync + 'static) -> Self {
        let space = TermSpace::unique();
        let popularity = Popularity((0..COUNTERS).map(|_| AtomicU64::new(0)).collect());
        let terms_of = move |value: &V, add: &mut dyn FnMut(Term)| {
            let Some(needs) = needs_of(value) else { return };
            match needs.iter().min_by_key(|need| popularity.count(need)) {
                Some(rarest) => rarest.iter().for_each(|fact| add(space.term(Some(fact)))),
                None => add(space.term(None::<Term>)),
            }
        };
        Self(Indexer { space, terms_of: Arc::new(terms_of) })
    }

    /// Narrows `query` to a superset of the rows that `facts` satisfy. The caller adds the exact test.
    pub fn candidates(&self, query: Query<V>, facts: impl Iterator<Item = Term>) -> Query<V> {
        let terms = facts.map(Some).chain([None]).map(|fact| self.0.space.term(fact)).collect();
        query.with_lookup(terms, Some((self.0.clone(), Arc::new(|_| true))))
    }

    /// Tells this index from every other.
    #[must_use]
    pub fn term_space(&self) -> TermSpace {
        self.0.space
    }
}

impl<V> Clone for ReverseIndex<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> fmt::Debug for ReverseIndex<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReverseIndex").finish_non_exhaustive()
    }
}

//! Which rows to select.

use super::{
    index::{Index, Indexer},
    part::Part,
    row::RowChange,
    term::{Term, TermSpace},
};
use crate::DefaultHashBuilder;
use smallvec::SmallVec;
use std::{any::Any, collections::HashSet, fmt, hash::Hash, ptr, sync::Arc};

/// The rows that meet every one of some conditions.
///
/// Selecting costs as much as the rarest index lookup among them. A query with no lookup scans the table.
#[must_use]
pub struct Query<V> {
    pub(crate) lookups: Vec<Lookup<V>>,
    filters: Vec<Arc<dyn Filter<V>>>,
    /// What its reader uses of each row, if not all of it.
    part: Option<Part<V>>,
}

/// Requires one of some keys in one index.
pub(crate) struct Lookup<V> {
    /// Sorted and distinct.
    pub(crate) terms: SmallVec<[Term; 1]>,
    /// The index, and the exact test that the terms stand for. A built-in index has neither.
    pub(super) index: Option<(Indexer<V>, Arc<Test<V>>)>,
}

pub(super) type Test<V> = dyn Fn(&V) -> bool + Send + Sync;

impl<V> Lookup<V> {
    pub(crate) fn is_built_in(&self) -> bool {
        self.index.is_none()
    }

    /// The first of a row's terms that this lookup asks for.
    pub(super) fn first_among(&self, terms: &[Term]) -> Option<Term> {
        terms.iter().copied().find(|term| self.terms.binary_search(term).is_ok())
    }
}

impl<V> Query<V> {
    /// Every row.
    pub fn all() -> Self {
        Self { lookups: Vec::new(), filters: Vec::new(), part: None }
    }

    /// Only those that have `key` in `index`.
    pub fn indexed<Key>(self, index: &Index<V, Key>, key: impl Into<Key>) -> Self
    where
        V: 'static,
        Key: Hash + Eq + Send + Sync + 'static,
    {
        self.indexed_any(index, [key])
    }

    /// Only those that have at least one of `keys` in `index`.
    pub fn indexed_any<Key>(self, index: &Index<V, Key>, keys: impl IntoIterator<Item: Into<Key>>) -> Self
    where
        V: 'static,
        Key: Hash + Eq + Send + Sync + 'static,
    {
        let keys: HashSet<Key, DefaultHashBuilder> = keys.into_iter().map(Into::into).collect();
        let terms = keys.iter().map(|key| index.indexer.space.term(key)).collect();
        let has_any_key = Arc::clone(&index.has_any_key);
        let test = move |value: &V| has_any_key(value, &|key| keys.contains(key));
        self.with_lookup(terms, Some((index.indexer.clone(), Arc::new(test))))
    }

    /// Only those for which `passes(&argument, value)` holds.
    ///
    /// `passes` must be pure. It captures nothing, so that [`Dependencies`](crate::dependency::Dependencies)
    /// can tell when a query is made again, and test it once for all of its readers.
    pub fn filter<A>(mut self, argument: A, passes: fn(&A, &V) -> bool) -> Self
    where
        V: 'static,
        A: Hash + Eq + Send + Sync + 'static,
    {
        self.filters.push(Arc::new(Predicate { argument, passes }));
        self
    }

    /// Only those that have one of `terms` in the built-in index. The caller must rule out collisions.
    #[doc(hidden)]
    pub fn with_built_in(self, terms: impl IntoIterator<Item = Term>) -> Self {
        self.with_lookup(terms.into_iter().collect(), None)
    }

    /// Selects the same rows. A change within them wakes its reader only if `part` differs.
    #[doc(hidden)]
    pub fn for_part(self, part: Option<Part<V>>) -> Self {
        Self { part, ..self }
    }

    pub(super) fn with_lookup(
        mut self,
        mut terms: SmallVec<[Term; 1]>,
        index: Option<(Indexer<V>, Arc<Test<V>>)>,
    ) -> Self {
        terms.sort_unstable();
        terms.dedup();
        self.lookups.push(Lookup { terms, index });
        self
    }

    pub(super) fn passes(&self, value: &V) -> bool {
        self.filters.iter().all(|filter| filter.passes(value))
    }

    /// Rules out the collisions of terms.
    pub(super) fn has_the_keys(&self, value: &V) -> bool {
        self.lookups.iter().flat_map(|lookup| &lookup.index).all(|(_, test)| test(value))
    }

    /// Whether a row may be selected, in a table that has every index named. It runs no index function.
    fn may_select(&self, value: &V, terms: &[Term]) -> bool {
        self.lookups.iter().all(|lookup| lookup.first_among(terms).is_some()) && self.passes(value)
    }

    /// Whether `terms` satisfy every lookup in the built-in index.
    pub(crate) fn has_built_in_lookups_in(&self, terms: &[Term]) -> bool {
        self.lookups.iter().all(|lookup| !lookup.is_built_in() || lookup.first_among(terms).is_some())
    }
}

impl<V: 'static> Query<V> {
    /// Whether `change` may alter what a reader of this query has used.
    pub(crate) fn is_touched_by<K>(&self, change: &RowChange<K, V>) -> bool {
        let mut selected =
            change.rows().into_iter().flatten().filter(|row| self.may_select(&row.value, row.terms()));
        let Some(one) = selected.next() else { return false };
        let Some(part) = &self.part else { return true };
        selected.next().is_none_or(|other| {
            part.differs(&one.value, &other.value)
                || self.has_the_keys(&one.value) != self.has_the_keys(&other.value)
        })
    }

    /// A term that is the same for queries that are [alike](Self::is_like).
    #[doc(hidden)]
    #[must_use]
    pub fn term(&self, table: TermSpace) -> Term {
        let lookups: SmallVec<[&[Term]; 4]> = self.lookups.iter().map(|lookup| &lookup.terms[..]).collect();
        let filters: SmallVec<[Term; 2]> = self.filters.iter().map(|filter| filter.term(table)).collect();
        table.term((lookups, filters, &self.part))
    }

    /// Whether [`Self::is_touched_by`] is known to give the same answers for both.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.lookups.iter().map(|lookup| &lookup.terms).eq(other.lookups.iter().map(|lookup| &lookup.terms))
            && self.part == other.part
            && self.filters.len() == other.filters.len()
            && self.filters.iter().zip(&other.filters).all(|(ours, theirs)| ours.equals(theirs.as_any()))
    }
}

/// A [`Predicate`] with its argument's type erased.
trait Filter<V>: Send + Sync {
    fn passes(&self, value: &V) -> bool;
    fn term(&self, space: TermSpace) -> Term;
    fn equals(&self, other: &dyn Any) -> bool;
    fn as_any(&self) -> &dyn Any;
}

struct Predicate<A, V> {
    argument: A,
    passes: fn(&A, &V) -> bool,
}

impl<A: Hash + Eq + Send + Sync + 'static, V: 'static> Filter<V> for Predicate<A, V> {
    fn passes(&self, value: &V) -> bool {
        (self.passes)(&self.argument, value)
    }

    fn term(&self, space: TermSpace) -> Term {
        space.term((&self.argument, self.passes))
    }

    // One function may have several addresses. Its queries are then tracked apart, which is only slower.
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref().is_some_and(|other: &Self| {
            ptr::fn_addr_eq(self.passes, other.passes) && self.argument == other.argument
        })
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

impl<V> Clone for Lookup<V> {
    fn clone(&self) -> Self {
        Self { terms: self.terms.clone(), index: self.index.clone() }
    }
}

impl<V> Clone for Query<V> {
    fn clone(&self) -> Self {
        Self { lookups: self.lookups.clone(), filters: self.filters.clone(), part: self.part.clone() }
    }
}

impl<V> Default for Query<V> {
    fn default() -> Self {
        Self::all()
    }
}

impl<V> fmt::Debug for Query<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query")
            .field("lookups", &self.lookups.len())
            .field("filters", &self.filters.len())
            .finish()
    }
}

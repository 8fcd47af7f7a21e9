//! Which rows to select.

use super::{
    condition::{Condition, Fact, FactsOf, Metadata, Selectors},
    filter::{Filter, Predicate},
    index::Index,
    part::Part,
    row::{Row, RowChange},
    term::{Term, TermSpace},
};
use crate::{
    DefaultHashBuilder,
    error::{Class, Error},
    key::namespace_of,
};
use derive_where::derive_where;
use smallvec::SmallVec;
use std::{any::Any, borrow::Borrow, collections::HashSet, hash::Hash, sync::Arc};

/// The rows that meet every one of some conditions. It serves caches, derived collections and tables alike.
///
/// Selecting costs as much as the rarest value that the query names: a namespace, an index key, or in a cache an owner
/// or a label's value in `=` or `in`. A query that names none scans the collection, as does an index that was made for
/// another.
#[derive_where(Clone, Default)]
#[must_use]
pub struct Query<T> {
    conditions: Vec<Condition>,
    facts_of: Option<FactsOf<T>>,
    pub(crate) lookups: Vec<Lookup<T>>,
    filters: Vec<Arc<dyn Filter<T>>>,
    /// What its reader uses of each row, if not all of it.
    pub(crate) part: Option<Part<T>>,
    skips_bad_rows: bool,
    skips_unavailable: bool,
}

/// Requires one of some keys in one index.
#[derive_where(Clone)]
pub(crate) struct Lookup<T> {
    pub(crate) index: TermSpace,
    /// Sorted and distinct.
    pub(crate) terms: SmallVec<[Term; 1]>,
    /// The exact test that the terms stand for, unless a condition or a filter makes it.
    test: Option<Arc<Test<T>>>,
    /// False if the rows lack the terms, so that only the exact test counts.
    pub(crate) is_indexed: bool,
}

type Test<T> = dyn Fn(&T) -> bool + Send + Sync;

impl<T> Lookup<T> {
    /// The first of a row's terms that this lookup asks for.
    pub(super) fn first_among(&self, terms: &[Term]) -> Option<Term> {
        terms.iter().copied().find(|term| self.terms.binary_search(term).is_ok())
    }

    fn passes(&self, value: &T) -> bool {
        self.test.as_ref().is_none_or(|test| test(value))
    }
}

impl<T> Query<T> {
    /// Every row.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only those whose key is an [`ObjectKey`](crate::ObjectKey) in `namespace`.
    pub fn in_namespace(self, namespace: &str) -> Self {
        self.with(Condition::Namespace(namespace.into()))
    }

    /// Only the objects with an owner reference to `uid`.
    ///
    /// A tracked list of them also needs its reader's namespace to be watched. If `uid` is the reader's own, it needs no
    /// other.
    pub fn owned_by<Api>(self, uid: &str) -> Self
    where
        Self: Metadata<Api, T>,
    {
        Self { facts_of: Some(Self::FACTS_OF), ..self.with(Condition::OwnedBy(uid.into())) }
    }

    /// Only the objects whose labels match `selector`, which is kube's `Selector` or one of its expressions.
    pub fn matching<Api>(self, selector: impl Into<<Self as Selectors<Api>>::Selector>) -> Self
    where
        Self: Metadata<Api, T> + Selectors<Api>,
    {
        let conditions = Self::requirements(selector.into()).into_iter().map(Condition::Label);
        Self { facts_of: Some(Self::FACTS_OF), ..conditions.fold(self, Self::with) }
    }

    /// Only those that have `key` in `index`.
    pub fn indexed<Key>(self, index: &Index<T, Key>, key: impl Into<Key>) -> Self
    where
        T: 'static,
        Key: Hash + Eq + Send + Sync + 'static,
    {
        self.indexed_any(index, [key])
    }

    /// Only those that have at least one of `keys` in `index`.
    pub fn indexed_any<Key>(self, index: &Index<T, Key>, keys: impl IntoIterator<Item: Into<Key>>) -> Self
    where
        T: 'static,
        Key: Hash + Eq + Send + Sync + 'static,
    {
        let keys: HashSet<Key, DefaultHashBuilder> = keys.into_iter().map(Into::into).collect();
        let terms = keys.iter().map(|key| index.space.term(key)).collect();
        let has_any_key = Arc::clone(&index.has_any_key);
        let test = move |value: &T| has_any_key(value, &|key| keys.contains(key));
        self.with_lookup(index.space, terms, Some(Arc::new(test)))
    }

    /// Only those for which `passes(&argument, value)` holds.
    ///
    /// `passes` must be pure. It captures nothing, so that [`Dependencies`](crate::dependency::Dependencies)
    /// can tell when a query is made again, and test it once for all of its readers.
    pub fn filter<A>(mut self, argument: A, passes: fn(&A, &T) -> bool) -> Self
    where
        T: 'static,
        A: Hash + Eq + Send + Sync + 'static,
    {
        self.filters.push(Arc::new(Predicate { argument, passes }));
        self
    }

    /// Makes a tracked list leave out the rows that have an error of their own, and not fail: objects that do not
    /// deserialize, and rows on which a function has failed or panicked.
    ///
    /// Use it only where taking such a row for absent does no harm. Untracked lists are not affected.
    pub fn skip_undecodable(self) -> Self {
        Self { skips_bad_rows: true, ..self }
    }

    /// Makes a tracked list leave out what the watches cannot tell, such as a namespace that the server refuses, and not
    /// fail. It still waits for a first list that makes progress.
    ///
    /// Use it only where taking such rows for absent does no harm. Untracked lists are not affected.
    pub fn skip_unavailable(self) -> Self {
        Self { skips_unavailable: true, ..self }
    }

    /// Whether a tracked list leaves a row with this error out, and does not fail.
    #[must_use]
    pub fn skips(&self, error: &Error) -> bool {
        match error.class() {
            Class::Pending => false,
            Class::Unavailable => self.skips_unavailable,
            Class::BadRow => self.skips_bad_rows,
        }
    }

    /// Whether a row with this key and these facts meets the conditions on namespace, owners and labels. If its facts
    /// are unknown, it may meet any condition on those.
    pub fn may_admit(&self, key: &impl Any, facts: Option<impl Fn(&mut dyn FnMut(Fact<'_>))>) -> bool {
        self.conditions.iter().all(|condition| condition.may_hold(|| namespace_of(key), facts.as_ref()))
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.conditions.iter().find_map(|condition| match condition {
            Condition::Namespace(namespace) => Some(namespace.as_str()),
            _ => None,
        })
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = &str> {
        self.conditions.iter().filter_map(|condition| match condition {
            Condition::OwnedBy(uid) => Some(uid.as_str()),
            _ => None,
        })
    }

    /// The conditions in words. An index's key may be any of an object's contents, so it is left out.
    pub(crate) fn describe(&self) -> String {
        let mut words = Vec::from_iter(self.conditions.iter().map(Condition::to_string));
        if self.lookups.iter().any(|lookup| !lookup.index.is_built_in()) {
            words.push("by an index".into());
        } else if !self.filters.is_empty() {
            words.push("by a filter".into());
        }
        if words.is_empty() { "all".into() } else { words.join(", ") }
    }

    fn with(mut self, condition: Condition) -> Self {
        let terms = condition.terms();
        self.conditions.push(condition);
        match terms {
            Some((index, terms)) => self.with_lookup(index, terms, None),
            None => self,
        }
    }

    pub(super) fn with_lookup(
        mut self,
        index: TermSpace,
        mut terms: SmallVec<[Term; 1]>,
        test: Option<Arc<Test<T>>>,
    ) -> Self {
        terms.sort_unstable();
        terms.dedup();
        self.lookups.push(Lookup { index, terms, test, is_indexed: true });
        self
    }

    /// Whether a row passes the exact tests, which rule out the collisions of terms.
    pub(super) fn passes<K: Any, V: Borrow<T>>(&self, row: &Row<K, V>) -> bool {
        let value: &T = row.value.borrow();
        self.meets_conditions(&row.key, value)
            && self.filters.iter().all(|filter| filter.passes(value))
            && self.lookups.iter().all(|lookup| lookup.passes(value))
    }

    fn meets_conditions(&self, key: &impl Any, value: &T) -> bool {
        self.may_admit(
            key,
            self.facts_of.map(|facts_of| move |add: &mut dyn FnMut(Fact<'_>)| facts_of(value, add)),
        )
    }

    /// Whether a row may be selected. It runs no function of an index that the rows have.
    fn may_select<K: Any, V: Borrow<T>>(&self, row: &Row<K, V>) -> bool {
        let value: &T = row.value.borrow();
        let is_found = |lookup: &Lookup<T>| {
            if lookup.is_indexed { lookup.first_among(row.terms()).is_some() } else { lookup.passes(value) }
        };
        self.lookups.iter().all(is_found)
            && self.meets_conditions(&row.key, value)
            && self.filters.iter().all(|filter| filter.passes(value))
    }

    /// Whether `terms` satisfy every lookup in a built-in index.
    pub(crate) fn has_built_in_lookups_in(&self, terms: &[Term]) -> bool {
        let mut built_in =
            self.lookups.iter().filter(|lookup| lookup.is_indexed && lookup.index.is_built_in());
        built_in.all(|lookup| lookup.first_among(terms).is_some())
    }
}

impl<T: 'static> Query<T> {
    /// Whether `change` may alter what a reader of this query has used.
    pub(crate) fn is_touched_by<K: Any, V: Borrow<T>>(&self, change: &RowChange<K, V>) -> bool {
        let mut selected = change.rows().into_iter().flatten().filter(|row| self.may_select(row));
        let Some(one) = selected.next() else { return false };
        let Some(part) = &self.part else { return true };
        selected.next().is_none_or(|other| {
            let [one, other]: [&T; 2] = [one.value.borrow(), other.value.borrow()];
            (part.differs)(one, other)
                || self.lookups.iter().any(|lookup| lookup.passes(one) != lookup.passes(other))
        })
    }

    /// A term that is the same for queries that are [alike](Self::is_like).
    pub(crate) fn term(&self, table: TermSpace) -> Term {
        let lookups: SmallVec<[_; 4]> = self.lookups_by_value().collect();
        let filters: SmallVec<[Term; 2]> = self.filters.iter().map(|filter| filter.term(table)).collect();
        table.term((&self.conditions, lookups, filters, &self.part))
    }

    /// Whether [`Self::is_touched_by`] is known to give the same answers for both.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self.lookups_by_value().eq(other.lookups_by_value())
            && self.conditions == other.conditions
            && self.part == other.part
            && self.filters.len() == other.filters.len()
            && self.filters.iter().zip(&other.filters).all(|(ours, theirs)| ours.equals(theirs.as_any()))
    }

    fn lookups_by_value(&self) -> impl Iterator<Item = (&[Term], bool)> {
        self.lookups.iter().map(|lookup| (&lookup.terms[..], lookup.is_indexed))
    }
}

opaque_debug!(Query<T>, conditions: |it| it.describe());

//! The rows that have an error, indexed by what is known of them, so that a query meets only those that concern it.

use super::{
    condition::{Fact, namespace_term},
    edit::Write,
    index::Indexers,
    query::Query,
    row::RowChange,
    rows::Rows,
    term::{Term, TermSpace},
};
use crate::{Equivalent, Error, key::namespace_of};
use std::{hash::Hash, sync::Arc};

type Facts = dyn Fn(&mut dyn FnMut(Fact<'_>)) + Send + Sync;

/// Why a row is missing or may be outdated, and what is still known of it.
#[derive(Clone)]
pub struct RowError {
    error: Error,
    facts: Option<Arc<Facts>>,
}

impl RowError {
    /// For a row whose owners and labels are known: `facts` passes each to a function. A query that they rule out does
    /// not meet the error.
    pub fn with_facts(
        error: Error,
        facts: impl Fn(&mut dyn FnMut(Fact<'_>)) + Send + Sync + 'static,
    ) -> Self {
        Self { error, facts: Some(Arc::new(facts)) }
    }

    /// The error.
    #[must_use]
    pub fn error(&self) -> &Error {
        &self.error
    }
}

/// For a row of which only the key is known.
impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self { error, facts: None }
    }
}

/// A row has gained an error, has another, or has lost it.
#[derive(Clone, Debug)]
pub struct ErrorChange<K> {
    pub(crate) key: K,
    /// The built-in terms, where they are known, of its bad states and of its last good one.
    pub(crate) states: Vec<Option<Vec<Term>>>,
}

/// Each error whose facts are unknown has this term, in a table that is indexed by facts.
fn unknown_facts() -> Term {
    TermSpace::FACTS.term(())
}

#[derive(Clone)]
pub(super) struct Errors<K>(Rows<K, RowError>);

impl<K> Errors<K> {
    pub(super) fn new(has_facts: bool) -> Self
    where
        K: 'static,
    {
        let mut indexers = Indexers::none(None).with(TermSpace::NAMESPACES, |key, _: &RowError, add| {
            add(namespace_term(namespace_of(key)));
            Ok(())
        });
        if has_facts {
            indexers = indexers.with(TermSpace::FACTS, |_, row, add| {
                match &row.facts {
                    Some(facts) => facts(&mut |fact| fact.add_terms(add)),
                    None => add(unknown_facts()),
                }
                Ok(())
            });
        }
        Self(Rows::new(indexers))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.rows.is_empty()
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &Error)> {
        self.0.rows.iter().map(|row| (&row.key, &row.value.error))
    }
}

impl<K: Hash + Eq + Clone> Errors<K> {
    #[inline]
    pub(super) fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&Error> {
        if self.is_empty() { None } else { self.0.row(key).map(|row| &row.value.error) }
    }
}

impl<K: Hash + Eq + Clone + 'static> Errors<K> {
    /// Those whose rows `query` may select. An index function or a filter needs the value, and so rules none out.
    pub(super) fn concerning<'a, T>(&'a self, query: &Query<T>) -> impl Iterator<Item = (&'a K, &'a Error)> {
        let found = (!self.is_empty())
            .then(|| self.0.candidates(&query.lookups).chain(self.0.under(unknown_facts())));
        let admitted =
            found.into_iter().flatten().filter(|row| query.may_admit(&row.key, row.value.facts.as_deref()));
        admitted.map(|row| (&row.key, &row.value.error))
    }

    /// Whether setting the error of `key` to `new` would change anything.
    pub(super) fn differs(&self, key: &K, new: Option<&RowError>) -> bool {
        let old = self.0.row(key).map(|row| &row.value);
        // Facts cannot be compared.
        old.map(RowError::error) != new.map(RowError::error)
            || old.iter().chain(&new).any(|it| it.facts.is_some())
    }

    /// Makes the writes. `terms_of_row` gives those of a key's last good state.
    pub(super) fn apply<'a>(
        &mut self,
        writes: &[Write<K, RowError>],
        terms_of_row: impl Fn(&K) -> Option<&'a [Term]>,
    ) -> Vec<ErrorChange<K>> {
        let changes: Vec<Option<RowChange<K, RowError>>>;
        (self.0, changes) = self.0.applied(writes);
        let describe = |change: RowChange<K, RowError>| {
            let states =
                change.rows().into_iter().flatten().map(|row| row.terms()).chain(terms_of_row(change.key()));
            let states =
                states.map(|terms| (!terms.contains(&unknown_facts())).then(|| terms.to_vec())).collect();
            ErrorChange { key: change.key().clone(), states }
        };
        changes.into_iter().flatten().map(describe).collect()
    }
}

opaque_debug!(RowError, error: |it| it.error);

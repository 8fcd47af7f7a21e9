//! The one rule by which a read gives a value, a proven absence, "not yet" or an error.
//!
//! | a read of a key, in this order, | gives |
//! | --- | --- |
//! | if the table has stopped | that error |
//! | if the row has an error | that error |
//! | if a watch that brought rows of its namespace has lapsed | that watch's error |
//! | if there is a row | the row |
//! | if its namespace has a gap: a list to come, a refused watch, no watch, or a failed row that may give any key | that error |
//! | otherwise | `None` |
//!
//! A list is answered as if it read every key that it may select. "Not yet" is an error of kind `Unlisted`.

use super::{query::Query, snapshot::TableSnapshot};
use crate::{Equivalent, Error, ErrorKind, ObjectKey, coverage::Reliance, key::namespace_of};
use std::{any::TypeId, borrow::Borrow, hash::Hash};

/// What a read gives, and so what it must be woken for.
pub(crate) type Answer<R> = (Result<R, Error>, Reliance);

/// The namespace that decides a read, or `None` for all of them. A key with no namespace may come from any watch.
pub(crate) fn scope(namespace: &str) -> Option<&str> {
    Some(namespace).filter(|namespace| !namespace.is_empty())
}

impl<K: Hash + Eq + Clone + 'static, V, T> TableSnapshot<K, V, T> {
    /// The value for `key`, or `None` if it is certain that there is none.
    ///
    /// # Errors
    /// Whenever an answer would be a guess: the row has an error, or the [coverage](Self::coverage) has a gap. The kind
    /// is [`Unlisted`](crate::ErrorKind::Unlisted) if a list is on its way.
    pub fn try_get(&self, key: &K) -> Result<Option<&V>, Error> {
        Ok(self.answer_get(key, namespace_of(key)).0?.map(|(_, value)| value))
    }

    /// The rows that `query` selects, if it is certain that they are all of them.
    ///
    /// # Errors
    /// As for [`Self::try_get`] of any key that the query may select, unless it [skips](Query::skips) that error.
    pub fn try_select(&self, query: &Query<T>) -> Result<Vec<(K, V)>, Error>
    where
        V: Borrow<T> + Clone,
    {
        let rows = self.answer_list(query, query.namespace().and_then(scope)).0?;
        Ok(rows.into_iter().map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// What any answer that meets no gap relies on.
    pub(crate) fn usual_reliance(&self) -> Reliance {
        if self.coverage().progress.is_some() { Reliance::Nothing } else { Reliance::Covered }
    }

    pub(crate) fn answer_get<Q>(&self, key: &Q, namespace: &str) -> Answer<Option<(&K, &V)>>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        let coverage = self.coverage();
        if let Some(error) = coverage.stopped().or_else(|| self.error(key)) {
            return (Err(error.clone()), self.usual_reliance());
        }
        if let Some(error) = coverage.stale_reason(|| namespace) {
            return (Err(error.clone()), Reliance::Uncovered);
        }
        if let found @ Some(_) = self.get_key_value(key) {
            return (Ok(found), self.usual_reliance());
        }
        let gaps = coverage.gaps_in(scope(namespace));
        // Here waiting comes first, as the list may bring the row.
        match gaps.pending.as_ref().or(gaps.errors().next()) {
            Some(error) => (Err(error.clone()), Reliance::Uncovered),
            None => (Ok(None), Reliance::Covered),
        }
    }

    /// Whether a list has all that there is in `namespace`, or for `None` in any, leaving the rows' errors aside.
    pub(crate) fn answer_coverage(&self, query: &Query<T>, namespace: Option<&str>) -> Answer<()> {
        let gaps = self.coverage().gaps_in(namespace);
        let error = self.coverage().stopped().or_else(|| gaps.errors().find(|error| !query.skips(error)));
        (
            error.cloned().map_or(Ok(()), Err),
            if gaps.is_empty() { Reliance::Covered } else { Reliance::Uncovered },
        )
    }

    pub(crate) fn answer_list(&self, query: &Query<T>, namespace: Option<&str>) -> Answer<Vec<(&K, &V)>>
    where
        V: Borrow<T>,
    {
        if query.namespace().is_some() && TypeId::of::<K>() != TypeId::of::<ObjectKey>() {
            let message = "it names a namespace, but the keys of its collection have none";
            return (Err(Error::new(ErrorKind::Rejected, &"a query".into(), message)), Reliance::Covered);
        }
        let (covered, reliance) = self.answer_coverage(query, namespace);
        let is_stale = |key: &K| {
            reliance == Reliance::Uncovered && self.coverage().stale_reason(|| namespace_of(key)).is_some()
        };
        // An outranked row's error stands for a gap, which has been dealt with.
        let is_current = |key: &K| self.error(key).is_none_or(Error::is_outranked) && !is_stale(key);
        let rows = covered.and_then(|()| {
            let mut errors = self.status.errors.concerning(query);
            match errors.find(|(key, error)| !error.is_outranked() && !query.skips(error) && !is_stale(key)) {
                Some((_, error)) => Err(error.clone()),
                None => Ok(self.select(query).filter(|(key, _)| is_current(key)).collect()),
            }
        });
        (rows, reliance)
    }
}

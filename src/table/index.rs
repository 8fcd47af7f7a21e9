//! Secondary indexes.

use super::term::{Term, TermSpace};
use crate::Error;
use derive_where::derive_where;
use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

type TermsOf<K, V> = dyn Fn(&K, &V, &mut dyn FnMut(Term)) -> Result<(), Error> + Send + Sync;
type HasAnyKey<T, Key> = dyn Fn(&T, &dyn Fn(&Key) -> bool) -> bool + Send + Sync;

/// A secondary index of values `T`, from `add_index`. Look keys up with [`Query::indexed`](super::Query::indexed).
#[derive_where(Clone)]
pub struct Index<T, Key> {
    pub(super) space: TermSpace,
    pub(super) has_any_key: Arc<HasAnyKey<T, Key>>,
}

/// The indexes of one table, with their key types erased.
pub(super) struct Indexers<K, V> {
    all: Vec<(TermSpace, Arc<TermsOf<K, V>>)>,
    /// The table's, if a panic is the error of its row and does not reach the writer.
    pub(super) name: Option<Arc<str>>,
}

impl<K, V> Indexers<K, V> {
    pub(super) fn none(name: Option<&Arc<str>>) -> Self {
        Self { all: Vec::new(), name: name.cloned() }
    }

    pub(super) fn with(
        &self,
        space: TermSpace,
        terms_of: impl Fn(&K, &V, &mut dyn FnMut(Term)) -> Result<(), Error> + Send + Sync + 'static,
    ) -> Self {
        let mut all = self.all.clone();
        all.push((space, Arc::new(terms_of)));
        Self { all, name: self.name.clone() }
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn has(&self, space: TermSpace) -> bool {
        self.all.iter().any(|(installed, _)| *installed == space)
    }

    /// Adds a row's terms in each index from position `first` on, and returns the first failure. An index that fails
    /// adds only [`Term::FAILED`].
    pub(super) fn add_terms(&self, first: usize, key: &K, value: &V, terms: &mut Vec<Term>) -> Option<Error>
    where
        K: Any,
    {
        let mut failure: Option<Error> = None;
        for (_, terms_of) in &self.all[first..] {
            let before = terms.len();
            let mut run = || terms_of(key, value, &mut |term| terms.push(term));
            let outcome = match &self.name {
                Some(name) => catch_unwind(AssertUnwindSafe(run))
                    .unwrap_or_else(|_| Err(Error::panicked(name, "an index", key))),
                None => run(),
            };
            if let Err(error) = outcome {
                terms.truncate(before);
                terms.push(Term::FAILED);
                failure.get_or_insert(error);
            }
        }
        failure
    }
}

opaque_debug!(Index<T, Key>);

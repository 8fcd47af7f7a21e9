//! Secondary indexes.

use super::term::{Term, TermSpace};
use std::{fmt, hash::Hash, sync::Arc};

type TermsOf<V> = dyn Fn(&V, &mut dyn FnMut(Term)) + Send + Sync;
type HasAnyKey<V, Key> = dyn Fn(&V, &dyn Fn(&Key) -> bool) -> bool + Send + Sync;

/// A secondary index, from [`Table::add_index`](super::Table::add_index). Look keys up with
/// [`Query::indexed`](super::Query::indexed).
pub struct Index<V, Key> {
    pub(super) indexer: Indexer<V>,
    pub(super) has_any_key: Arc<HasAnyKey<V, Key>>,
}

/// An index with its key type erased.
pub(super) struct Indexer<V> {
    pub(super) space: TermSpace,
    pub(super) terms_of: Arc<TermsOf<V>>,
}

impl<V, Key: Hash + Eq> Index<V, Key> {
    pub(super) fn new<Keys>(keys_of: impl Fn(&V) -> Keys + Send + Sync + 'static) -> Self
    where
        Keys: IntoIterator<Item = Key>,
    {
        let (space, keys_of) = (TermSpace::unique(), Arc::new(keys_of));
        let for_terms = Arc::clone(&keys_of);
        let terms_of = move |value: &V, add: &mut dyn FnMut(Term)| {
            for_terms(value).into_iter().for_each(|key| add(space.term(key)));
        };
        let has_any_key = move |value: &V, is_wanted: &dyn Fn(&Key) -> bool| {
            keys_of(value).into_iter().any(|key| is_wanted(&key))
        };
        Self { indexer: Indexer { space, terms_of: Arc::new(terms_of) }, has_any_key: Arc::new(has_any_key) }
    }
}

impl<V> Clone for Indexer<V> {
    fn clone(&self) -> Self {
        Self { space: self.space, terms_of: Arc::clone(&self.terms_of) }
    }
}

impl<V, Key> Clone for Index<V, Key> {
    fn clone(&self) -> Self {
        Self { indexer: self.indexer.clone(), has_any_key: Arc::clone(&self.has_any_key) }
    }
}

impl<V, Key> fmt::Debug for Index<V, Key> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

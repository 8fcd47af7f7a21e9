//! Secondary indexes that users define.

use super::{Identity, Term};
use std::{fmt, hash::Hash, sync::Arc};

type KeysOf<K, Key> = dyn Fn(&K) -> Vec<Key> + Send + Sync;

/// A secondary index, from [`Cache::add_index`](crate::Cache::add_index). Look keys up with
/// [`Query::indexed`](crate::Query::indexed).
pub struct Index<K, Key> {
    pub(super) keys_of: Arc<KeysOf<K, Key>>,
    pub(crate) indexer: Indexer<K>,
}

/// An index with its key type erased.
pub(crate) struct Indexer<K> {
    pub(crate) id: Identity,
    pub(crate) terms_of: Arc<KeysOf<K, Term>>,
}

impl<K: 'static, Key: Hash + 'static> Index<K, Key> {
    pub(crate) fn new(keys_of: impl Fn(&K) -> Vec<Key> + Send + Sync + 'static) -> Self {
        let (id, keys_of) = (Identity::new(), Arc::new(keys_of));
        let for_terms = Arc::clone(&keys_of);
        let terms_of = move |object: &K| for_terms(object).iter().map(|key| id.term(key)).collect();
        Self { keys_of, indexer: Indexer { id, terms_of: Arc::new(terms_of) } }
    }
}

impl<K> Clone for Indexer<K> {
    fn clone(&self) -> Self {
        Self { id: self.id, terms_of: Arc::clone(&self.terms_of) }
    }
}

impl<K, Key> Clone for Index<K, Key> {
    fn clone(&self) -> Self {
        Self { keys_of: Arc::clone(&self.keys_of), indexer: self.indexer.clone() }
    }
}

impl<K, Key> fmt::Debug for Index<K, Key> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}

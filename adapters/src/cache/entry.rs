//! A cached object, with its key and the terms that it is indexed under.

use crate::{
    key::{KeyRef, ObjectKey},
    query::{Term, built_in_terms},
};
use kube::Resource;
use kube_lockfree_core::Equivalent;
use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};
use triomphe::ThinArc;

/// Equal by key alone. A set stores its items inline, which spares a lookup one cache miss over a map.
pub(crate) struct Entry<K> {
    pub(crate) key: ObjectKey,
    pub(crate) object: Arc<K>,
    /// Kept, so that removing an object never runs a user's index function again.
    indexed: Option<ThinArc<(), Term>>,
}

impl<K: Resource> Entry<K> {
    pub(super) fn new(key: &ObjectKey, object: &Arc<K>, indexed: &[Term]) -> Self {
        let indexed = (!indexed.is_empty()).then(|| ThinArc::from_header_and_slice((), indexed));
        Self { key: key.clone(), object: Arc::clone(object), indexed }
    }

    /// The terms from the user's indexes.
    pub(crate) fn indexed(&self) -> &[Term] {
        self.indexed.as_ref().map_or(&[], |terms| &terms.slice)
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = Term> {
        built_in_terms(self.object.meta()).chain(self.indexed().iter().copied())
    }
}

// By hand, because deriving would ask for `K: Clone` in every signature.
impl<K> Clone for Entry<K> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), object: Arc::clone(&self.object), indexed: self.indexed.clone() }
    }
}

impl<K> PartialEq for Entry<K> {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl<K> Eq for Entry<K> {}

impl<K> Hash for Entry<K> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl<K> Borrow<ObjectKey> for Entry<K> {
    fn borrow(&self) -> &ObjectKey {
        &self.key
    }
}

impl<K> Equivalent<Entry<K>> for KeyRef<'_> {
    #[inline]
    fn equivalent(&self, entry: &Entry<K>) -> bool {
        // The caller will want this count, so fetch its line beside the key's.
        std::hint::black_box(Arc::strong_count(&entry.object));
        Equivalent::<ObjectKey>::equivalent(self, &entry.key)
    }
}

//! A cache's objects and indexes as one value, and the edits that keep them in step.

use super::entry::Entry;
use crate::{
    Error,
    key::{KeyRef, ObjectKey, is_same_object},
    query::{Indexer, Term},
};
use kube::Resource;
use kube_lockfree_core::{MapSnapshot, SetSnapshot};
use std::sync::Arc;

/// An addition, an update or a deletion. Both sides of an update have the same UID.
#[derive(Clone)]
pub(crate) struct Changed<K> {
    pub(crate) key: ObjectKey,
    pub(crate) old: Option<Entry<K>>,
    pub(crate) new: Option<Entry<K>>,
}

impl<K> Changed<K> {
    pub(crate) fn sides(&self) -> impl Iterator<Item = &Entry<K>> {
        self.old.iter().chain(&self.new)
    }
}

/// The object to show under a key, or `None` to show none.
pub(super) type Edit<K> = (ObjectKey, Option<Arc<K>>);

pub(crate) struct Contents<K> {
    pub(crate) objects: SetSnapshot<Entry<K>>,
    pub(crate) postings: MapSnapshot<Term, SetSnapshot<ObjectKey>>,
    indexers: Arc<[Indexer<K>]>,
    pub(super) stopped: Option<Error>,
}

impl<K: Resource> Contents<K> {
    pub(crate) fn new() -> Self {
        Self {
            objects: SetSnapshot::new(),
            postings: MapSnapshot::new(),
            indexers: Arc::default(),
            stopped: None,
        }
    }

    #[inline]
    pub(crate) fn get(&self, key: KeyRef<'_>) -> Option<&Arc<K>> {
        let entry = self.objects.get(&key).or_else(|| self.objects.get(&key.without_namespace()?))?;
        Some(&entry.object)
    }

    /// Shares the allocation of the stored key, if there is one.
    pub(crate) fn stored_key(&self, key: KeyRef<'_>) -> ObjectKey {
        self.objects.get(&key).map_or_else(|| key.into(), |entry| entry.key.clone())
    }

    pub(super) fn has_index(&self, indexer: &Indexer<K>) -> bool {
        self.indexers.iter().any(|installed| installed.id == indexer.id)
    }

    pub(super) fn with_index(&self, indexer: &Indexer<K>) -> Self {
        let indexers = self.indexers.iter().chain([indexer]).cloned().collect();
        let mut next = Self { indexers, ..self.clone() };
        for entry in &self.objects {
            let terms = (indexer.terms_of)(&entry.object);
            if !terms.is_empty() {
                terms.iter().for_each(|term| next.post(*term, &entry.key));
                next.objects.replace(Entry::new(
                    &entry.key,
                    &entry.object,
                    &[entry.indexed(), &terms].concat(),
                ));
            }
        }
        next
    }

    /// Swaps an object for an equal one at another address.
    pub(super) fn relocate(&mut self, key: &ObjectKey, object: &Arc<K>) {
        if let Some(entry) = self.objects.get(key) {
            self.objects.replace(Entry::new(key, object, entry.indexed()));
        }
    }

    pub(super) fn apply(&mut self, (key, object): &Edit<K>, mut report: impl FnMut(Changed<K>)) {
        let new = object.as_ref().map(|object| self.entry_for(key, object));
        let old = match &new {
            Some(new) => self.objects.replace(new.clone()),
            None => {
                let old = self.objects.get(key).cloned();
                self.objects.remove(key);
                old
            }
        };
        self.repost(key, old.as_ref(), new.as_ref());
        match (old, new) {
            (Some(old), Some(new)) if !is_same_object(&*old.object, &*new.object) => {
                report(Changed { key: key.clone(), old: Some(old), new: None });
                report(Changed { key: key.clone(), old: None, new: Some(new) });
            }
            (old, new) => report(Changed { key: key.clone(), old, new }),
        }
    }

    fn entry_for(&self, key: &ObjectKey, object: &Arc<K>) -> Entry<K> {
        let terms: Vec<Term> = self.indexers.iter().flat_map(|indexer| (indexer.terms_of)(object)).collect();
        Entry::new(key, object, &terms)
    }

    fn repost(&mut self, key: &ObjectKey, old: Option<&Entry<K>>, new: Option<&Entry<K>>) {
        let [old, new] = [old, new].map(|entry| {
            let mut terms: Vec<Term> = entry.into_iter().flat_map(Entry::terms).collect();
            terms.sort_unstable();
            terms
        });
        old.iter().filter(|term| new.binary_search(term).is_err()).for_each(|term| self.unpost(*term, key));
        new.iter().filter(|term| old.binary_search(term).is_err()).for_each(|term| self.post(*term, key));
    }

    fn post(&mut self, term: Term, key: &ObjectKey) {
        let mut keys = self.postings.get(&term).cloned().unwrap_or_default();
        keys.insert(key.clone());
        self.postings.insert(term, keys);
    }

    fn unpost(&mut self, term: Term, key: &ObjectKey) {
        let mut keys = self.postings.get(&term).cloned().unwrap_or_default();
        keys.remove(key);
        if keys.is_empty() {
            self.postings.remove(&term);
        } else {
            self.postings.insert(term, keys);
        }
    }
}

// By hand, because deriving would ask for `K: Clone` in every signature.
impl<K> Clone for Contents<K> {
    fn clone(&self) -> Self {
        Self {
            objects: self.objects.clone(),
            postings: self.postings.clone(),
            indexers: Arc::clone(&self.indexers),
            stopped: self.stopped.clone(),
        }
    }
}

//! The objects, and the history that watches resume from and lists are read at.

use super::{kind::Kind, object::Object};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(super) resource: Arc<str>,
    /// `NAMESPACE/NAME`, or the name alone. A real server lists in this order.
    pub(super) path: String,
}

impl Key {
    /// The namespace counts only if the kind has any.
    pub(crate) fn new(kind: &Kind, namespace: &str, name: &str) -> Self {
        let path = if kind.is_namespaced { format!("{namespace}/{name}") } else { name.into() };
        Self { resource: Arc::clone(&kind.resource), path }
    }

    pub(crate) fn of(kind: &Kind, object: &Value) -> Self {
        Self::new(kind, object.meta("namespace"), object.meta("name"))
    }

    pub(super) fn cluster_scoped(resource: &str, name: &str) -> Self {
        Self { resource: resource.into(), path: name.into() }
    }
}

#[derive(Clone)]
pub(crate) struct Change {
    pub(super) revision: u64,
    pub(super) key: Key,
    pub(super) old: Option<Arc<Value>>,
    pub(super) new: Option<Arc<Value>>,
}

#[derive(Clone)]
pub(crate) struct Storage {
    pub(crate) revision: u64,
    objects: BTreeMap<Key, Arc<Value>>,
    /// Each owner's UID, with each object that names it.
    dependents: BTreeMap<String, BTreeSet<Key>>,
    /// Oldest first.
    history: Vec<Change>,
    /// The earliest revision that the history can go back to.
    pub(super) compacted: u64,
}

impl Storage {
    pub(super) fn new() -> Self {
        Self {
            revision: 1,
            objects: BTreeMap::new(),
            dependents: BTreeMap::new(),
            history: Vec::new(),
            compacted: 0,
        }
    }

    pub(crate) fn get(&self, key: &Key) -> Option<&Arc<Value>> {
        self.objects.get(key)
    }

    /// For a change that has no version and no event. The object must keep its owners.
    pub(crate) fn get_mut(&mut self, key: &Key) -> Option<&mut Value> {
        self.objects.get_mut(key).map(Arc::make_mut)
    }

    /// The object's state before its last change, if that is still known.
    pub(super) fn earlier(&self, key: &Key) -> Option<&Arc<Value>> {
        let changes = self.history.iter().rev().filter(|change| change.key == *key);
        changes.flat_map(|change| &change.new).find(|state| Some(*state) != self.get(key))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Key, &Arc<Value>)> {
        self.objects.iter()
    }

    pub(crate) fn of_kind(&self, kind: &Kind) -> impl Iterator<Item = &Arc<Value>> {
        self.scan(&Key::cluster_scoped(&kind.resource, ""), u64::MAX).into_values()
    }

    /// The objects of `start`'s resource whose paths begin as its does, as they were at `revision`.
    pub(super) fn scan(&self, start: &Key, revision: u64) -> BTreeMap<&str, &Arc<Value>> {
        let is_inside = |key: &Key| key.resource == start.resource && key.path.starts_with(&start.path);
        let now = self.objects.range(start..).take_while(|(key, _)| is_inside(key));
        let mut objects = BTreeMap::from_iter(now.map(|(key, object)| (&*key.path, object)));
        for change in self.since(revision).iter().rev().filter(|change| is_inside(&change.key)) {
            match &change.old {
                Some(old) => objects.insert(&change.key.path, old),
                None => objects.remove(&*change.key.path),
            };
        }
        objects
    }

    pub(super) fn since(&self, revision: u64) -> &[Change] {
        &self.history[self.history.partition_point(|change| change.revision <= revision)..]
    }

    pub(super) fn dependents(&self, uid: &str) -> impl Iterator<Item = &Key> {
        self.dependents.get(uid).into_iter().flatten()
    }

    /// Creates, replaces or removes an object at the current revision.
    pub(super) fn write(&mut self, key: Key, new: Option<Value>) -> Change {
        let new = new.map(|mut new| {
            new.put_meta("resourceVersion", json!(self.revision.to_string()));
            Arc::new(new)
        });
        let old = match &new {
            Some(new) => self.objects.insert(key.clone(), Arc::clone(new)),
            None => self.objects.remove(&key),
        };
        for owner in old.iter().flat_map(|old| old.owners()) {
            self.dependents.get_mut(owner["uid"].text()).map(|dependents| dependents.remove(&key));
        }
        for owner in new.iter().flat_map(|new| new.owners()) {
            self.dependents.entry(owner["uid"].text().into()).or_default().insert(key.clone());
        }
        self.history.push_mut(Change { revision: self.revision, key, old, new }).clone()
    }

    /// It takes a revision of its own, so that no watch is past it.
    pub(crate) fn compact(&mut self) {
        self.revision += 1;
        self.compacted = self.revision;
        self.history.clear();
    }
}

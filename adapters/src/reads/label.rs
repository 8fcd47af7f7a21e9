//! Gives reads their names, from which a dependency graph is made. The dependencies alone know only hashes.

use super::wakeups::Wakeups;
use crate::{cache::Cache, object::Watchable, observe::GraphInput, query::Query};
use kube_lockfree_core::{dependency::Label, ledger::ObjectKey};
use std::{collections::HashMap, sync::Arc};

/// What was read, of the cache with this name.
struct Named(Arc<str>, Subject);

enum Subject {
    Object(ObjectKey),
    List { query: String, select: Box<dyn Fn() -> Vec<ObjectKey> + Send + Sync> },
}

pub(super) fn of_object(cache: &Arc<str>, key: ObjectKey) -> Label {
    Arc::new(Named(Arc::clone(cache), Subject::Object(key)))
}

/// A row of a derived collection or a table. It has a name only if it exists, under an object's key.
pub(super) fn of_row(collection: &Arc<str>, object: Option<ObjectKey>) -> Label {
    object.map_or_else(|| unnamed(collection, "by key"), |key| of_object(collection, key))
}

pub(super) fn of_rows(collection: &Arc<str>) -> Label {
    unnamed(collection, "rows")
}

fn unnamed(collection: &Arc<str>, query: &str) -> Label {
    Arc::new(Named(Arc::clone(collection), Subject::List { query: query.into(), select: Box::new(Vec::new) }))
}

pub(super) fn of_list<K: Watchable>(cache: &Cache<K>, query: &Query<K>) -> Label {
    // A label must not keep a dropped cache's objects.
    let (objects, whole) = (Arc::downgrade(cache.objects()), query.whole());
    let select = move || {
        let Some(objects) = objects.upgrade() else { return Vec::new() };
        objects.snapshot().select(&whole).map(|(key, _)| key.clone()).collect()
    };
    let subject = Subject::List { query: query.describe(), select: Box::new(select) };
    Arc::new(Named(Arc::clone(cache.name()), subject))
}

/// Holds the controller up only while it copies the edges.
pub(super) fn inputs(wakeups: &Wakeups) -> Vec<GraphInput> {
    let edges =
        Vec::from_iter(wakeups.lock().labelled().map(|(reader, label)| (reader.clone(), label.clone())));
    let mut readers: HashMap<*const Named, (&Named, Vec<ObjectKey>)> = HashMap::new();
    for (reader, label) in &edges {
        if let Some(named) = label.downcast_ref() {
            readers.entry(named).or_insert((named, Vec::new())).1.push(reader.clone());
        }
    }
    let mut inputs = Vec::from_iter(readers.into_values().map(|(Named(cache, subject), readers)| {
        let (query, objects) = match subject {
            Subject::Object(key) => (None, vec![key.clone()]),
            Subject::List { query, select } => (Some(query.clone()), select()),
        };
        GraphInput { cache: cache.to_string(), query, objects: sorted(&objects), readers: sorted(&readers) }
    }));
    inputs.sort_unstable();
    inputs
}

fn sorted(keys: &[ObjectKey]) -> Vec<String> {
    let mut names = Vec::from_iter(keys.iter().map(|key| key.as_key_ref().to_string()));
    names.sort_unstable();
    names
}

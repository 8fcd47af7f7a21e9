//! Gives reads their names, from which a dependency graph is made. The dependencies alone know only hashes.

use crate::{
    cache::{Cache, object_named_by},
    collection::Rows,
    object::Watchable,
    observe::GraphInput,
    query::Query,
};
use kube_lockfree_core::{
    Equivalent, KeyRef, ObjectKey, RefIndex,
    table::{self, Term},
};
use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

/// From each object to what its reconcile read.
pub(crate) type Graph = RefIndex<ObjectKey, Label>;

/// What was read. The labels of one object or list are equal.
#[derive(Clone)]
pub(crate) struct Label {
    term: Term,
    /// The name of the collection, and what was read of it.
    named: Arc<(Arc<str>, Subject)>,
}

enum Subject {
    Object(ObjectKey),
    List { query: String, select: Box<dyn Fn() -> Vec<ObjectKey> + Send + Sync> },
}

impl Subject {
    fn unnamed(query: &str) -> Self {
        Self::List { query: query.into(), select: Box::new(Vec::new) }
    }
}

impl Label {
    fn new(term: Term, collection: &Arc<str>, subject: Subject) -> Self {
        Self { term, named: Arc::new((Arc::clone(collection), subject)) }
    }

    pub(super) fn of_object<K: Watchable>(cache: &Cache<K>, key: KeyRef<'_>) -> Self {
        Self::new(cache.objects().term_space().term(key), cache.name(), Subject::Object(key.into()))
    }

    pub(super) fn of_list<K: Watchable>(cache: &Cache<K>, query: &Query<K>) -> Self {
        // A label must not keep a dropped cache's objects.
        let (objects, whole) = (Arc::downgrade(cache.objects()), query.whole());
        let term = whole.term(cache.objects().term_space());
        let select = move || {
            let Some(objects) = objects.upgrade() else { return Vec::new() };
            objects.snapshot().select(&whole).map(|(key, _)| key.clone()).collect()
        };
        Self::new(term, cache.name(), Subject::List { query: query.describe(), select: Box::new(select) })
    }

    /// A row of a derived collection or a table. It has a name only if it exists, under an object's key.
    pub(super) fn of_row<C: Rows>(rows: &C, key: &(impl Hash + Equivalent<C::Key> + ?Sized)) -> Self {
        let object = rows.table().read(|table| object_named_by(table.get_key_value(key)?.0).cloned());
        let term = rows.table().term_space().term((key, object.is_some()));
        Self::new(
            term,
            rows.probe().name(),
            object.map_or_else(|| Subject::unnamed("by key"), Subject::Object),
        )
    }

    pub(super) fn of_rows<C: Rows>(rows: &C, query: &table::Query<C::Row>) -> Self {
        Self::new(query.term(rows.table().term_space()), rows.probe().name(), Subject::unnamed("rows"))
    }
}

impl PartialEq for Label {
    fn eq(&self, other: &Self) -> bool {
        self.term == other.term
    }
}

impl Eq for Label {}

impl Hash for Label {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.term.hash(state);
    }
}

/// The edges at one instant, sorted.
pub(crate) fn inputs_of(graph: &Graph) -> Vec<GraphInput> {
    let edges = graph.snapshot();
    let mut inputs = Vec::from_iter(edges.targets().map(|label| {
        let (cache, subject) = &*label.named;
        let (query, objects) = match subject {
            Subject::Object(key) => (None, sorted([key])),
            Subject::List { query, select } => (Some(query.clone()), sorted(&select())),
        };
        GraphInput { cache: cache.to_string(), query, objects, readers: sorted(&edges.owners_of(label)) }
    }));
    inputs.sort_unstable();
    inputs
}

fn sorted<'a>(keys: impl IntoIterator<Item = &'a ObjectKey>) -> Vec<String> {
    let mut names = Vec::from_iter(keys.into_iter().map(ObjectKey::to_string));
    names.sort_unstable();
    names
}

//! Gives reads their names, from which a dependency graph is made. The dependencies alone know only hashes.

use super::{DependencyGraph, GraphInput, GraphView};
use crate::{
    KeyRef, ObjectKey, RefIndex,
    collection::{Collection, Node, RowKey, lineage},
    key::object_named_by,
    table::{Query, Table, Term},
};
use derive_where::derive_where;
use std::{
    borrow::Borrow,
    hash::Hash,
    sync::{Arc, Weak},
};

/// From each object to what its reconcile read.
pub(crate) type Edges = RefIndex<ObjectKey, Label>;

/// What was read. The labels of one object or list are equal.
#[derive_where(PartialEq, Eq, Hash)]
#[derive(Clone)]
pub(crate) struct Label {
    term: Term,
    /// The name of the collection, and what was read of it.
    #[derive_where(skip)]
    named: Arc<(Arc<str>, Subject)>,
}

enum Subject {
    Object(ObjectKey),
    List { query: String, select: Select },
}

type Select = Box<dyn Fn() -> Vec<ObjectKey> + Send + Sync>;

impl Label {
    fn new(from: &impl Collection, key: impl Hash, subject: Subject) -> Self {
        let node = from.as_collection().node();
        Self { term: node.id.term(key), named: Arc::new((Arc::clone(node.name()), subject)) }
    }

    pub(crate) fn of_object(from: &impl Collection<Key = ObjectKey>, key: KeyRef<'_>) -> Self {
        let found = from.as_collection().table.read(|state| Some(state.find(key)?.0.clone()));
        Self::of_key(from, &found.unwrap_or_else(|| key.into()))
    }

    pub(crate) fn of_key<C: Collection>(from: &C, key: &C::Key) -> Self {
        let unnamed = || Subject::List { query: "by key".into(), select: Box::new(Vec::new) };
        Self::new(from, key, object_named_by(key).cloned().map_or_else(unnamed, Subject::Object))
    }

    pub(crate) fn of_list<C: Collection>(from: &C, query: &Query<C::Value>) -> Self {
        let table = from.as_collection().table;
        let (term, words) = (query.term(table.term_space()), query.describe());
        Self::new(
            from,
            term,
            Subject::List { query: words, select: selected(Arc::downgrade(table), query.clone()) },
        )
    }
}

/// A label must not keep a dropped collection's rows.
fn selected<K: RowKey, V: Borrow<T> + Send + Sync + 'static, T: 'static>(
    table: Weak<Table<K, V, T>>,
    query: Query<T>,
) -> Select {
    Box::new(move || {
        let Some(state) = table.upgrade().map(|table| table.snapshot()) else { return Vec::new() };
        state.select(&query).map_while(|(key, _)| object_named_by(key).cloned()).collect()
    })
}

impl DependencyGraph {
    /// It is empty unless the controller runs.
    pub(crate) fn of(collection: &str, controller: Option<Arc<Node>>, edges: &Edges) -> Self {
        let inputs = if controller.is_some() { inputs_of(edges) } else { Vec::new() };
        let view = |node: Arc<Node>| {
            let mut inputs =
                Vec::from_iter(node.inputs.snapshot().values().map(|input| input.name().to_string()));
            inputs.sort_unstable();
            GraphView { name: node.name().to_string(), inputs }
        };
        let views = lineage(controller).into_values().filter(|node| node.is_derived()).map(view).collect();
        Self { controller: collection.into(), inputs, views }
    }
}

/// The edges at one instant, sorted.
fn inputs_of(graph: &Edges) -> Vec<GraphInput> {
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
